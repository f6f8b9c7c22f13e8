"""EnvHub's JSONL format, which has an episode on each line.

In version 1 every turn has its whole prompt, which other tools read easily, but which grows with
the square of an episode's length. A long episode has version 2, the store's linear form.
"""

import itertools
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from envhub.agents import Episode, Trajectory, Turn
from envhub.agents.records.codec import Json, from_json, to_json
from envhub.agents.records.model_calls import ChatRecord, shared_length
from envhub.agents.records.validation import check_record
from envhub.agents.storage.store import StoreEntry
from envhub.errors import DataError

WHOLE = 1
SHARED = 2

_MAX_REPEATED_CHARS = 1 << 22
_CHARS_PER_TOKEN = 6
_CHARS_AROUND_MESSAGE = 32

_TOKEN_KEYS: tuple[str, ...] = ("response_ids", "logprobs", "temperature", "constraint")
_TOKEN_KEYS += ("policy_version", "adapter", "images")
_CHAT_KEYS = ("messages", "tools", "message", "usage")


def to_line(entry: StoreEntry) -> Json:
    """An episode's line, with whole prompts unless they would repeat too much."""
    repeated = itertools.accumulate(map(_repeated_chars, entry.episode.turns))
    is_long = any(total > _MAX_REPEATED_CHARS for total in repeated)
    return _line(entry, SHARED) if is_long else flatten(entry)


def check_readable(entry: StoreEntry) -> None:
    """Raise what `from_line` would raise for this episode's line."""
    try:
        _check(entry.episode)
    except DataError:  # JSON may make the value acceptable, as it does a NumPy float
        from_line(json.loads(json.dumps(_line(entry, SHARED))), entry.id)


def flatten(entry: StoreEntry) -> Json:
    """An episode in version 1, where each turn has its whole prompt."""
    data = _line(entry, WHOLE)
    for trajectory in data["trajectories"]:
        ids = dict[int, list[Any]]()
        chats = dict[int, list[Any]]()
        tools = dict[int, Any]()
        for index, turn in enumerate(trajectory["turns"]):
            tokens = turn.pop("tokens")
            chat = turn.pop("chat")
            turn |= dict.fromkeys(("prompt_ids", *_TOKEN_KEYS, *_CHAT_KEYS))
            if tokens:
                prompt = _prompt(tokens, ids)
                turn |= {"prompt_ids": prompt} | {name: tokens[name] for name in _TOKEN_KEYS}
                ids[index] = [*prompt, *tokens["response_ids"]]
            if chat:
                prompt = _prompt(chat, chats)
                chats[index] = [*prompt, chat["reply"]]
                tools[index] = tools[chat["earlier"]] if chat["tools"] is None else chat["tools"]
                turn |= {"messages": prompt, "tools": tools[index]}
                turn |= {"message": chat["reply"], "usage": chat["usage"]}
    return data


def from_line(data: Mapping[str, Any], number: int) -> StoreEntry:
    """The episode on a line of either version, with the id `number`."""
    data = dict(data)
    if "trajectories" not in data or "version" not in data:
        raise DataError(
            "this is not an episode in EnvHub's format: it lacks trajectories or version"
        )
    version = data.pop("version")
    if version > SHARED:
        raise DataError(f"it has format {version}: upgrade EnvHub to read it")
    phase = str(data.pop("phase"))
    iteration = int(data.pop("iteration"))
    episode = from_json(data if version == SHARED else _nested(data))
    _check(episode)
    if version != SHARED:
        episode = replace(episode, trajectories=tuple(map(_sharing, episode.trajectories)))
    return StoreEntry(number, phase, iteration, episode)


def _line(entry: StoreEntry, version: int) -> Json:
    head = {"version": version, "phase": entry.phase, "iteration": entry.iteration}
    return head | to_json(entry.episode)


def _repeated_chars(turn: Turn) -> int:
    """Roughly how many characters of the turn's prompt an earlier turn already has."""
    chars = turn.tokens.kept * _CHARS_PER_TOKEN if turn.tokens else 0
    if chat := turn.chat:
        chars += sum(len(m.content) + _CHARS_AROUND_MESSAGE for m in chat.prompt[: chat.kept])
    return chars


def _check(episode: Episode) -> None:
    check_record(episode, "episode")
    for turn in episode.turns:
        if tokens := turn.tokens:
            before = tokens.earlier
            length = before.kept + len(before.suffix) + len(before.response_ids) if before else 0
            _check_kept(tokens.kept, length)
        if chat := turn.chat:
            earlier = chat.earlier
            _check_kept(chat.kept, earlier.kept + len(earlier.suffix) + 1 if earlier else 0)


def _check_kept(kept: int, length: int) -> None:
    if not 0 <= kept <= length:
        raise DataError(f"kept can't be {kept}, as the earlier turn's length is {length}")


def _nested(data: Json) -> Json:
    """Undo `flatten` in place: each turn gets its `tokens` and `chat`, which share no prefix."""
    unshared = {"earlier": None, "kept": 0}
    for trajectory in data["trajectories"]:
        for turn in trajectory["turns"]:
            tokens = {name: turn.pop(name) for name in _TOKEN_KEYS}
            tokens["suffix"] = turn.pop("prompt_ids")
            messages, tools, reply, usage = map(turn.pop, _CHAT_KEYS)
            chat = {"suffix": messages, "tools": tools, "reply": reply, "usage": usage}
            turn["tokens"] = None if tokens["suffix"] is None else unshared | tokens
            turn["chat"] = None if messages is None else unshared | chat
    return data


def _prompt(record: Json, wholes: Mapping[int, list[Any]]) -> list[Any]:
    return [*wholes.get(record["earlier"], [])[: record["kept"]], *record["suffix"]]


def _sharing(trajectory: Trajectory) -> Trajectory:
    """A trajectory whose prompts are stored as a suffix to the previous turn again."""
    turns = [*trajectory.turns[:1]]
    for turn in trajectory.turns[1:]:
        tokens = turn.tokens
        chat = turn.chat
        before = turns[-1]
        if tokens and before.tokens:
            kept = shared_length(before.tokens.ids, tokens.suffix)
            tokens = replace(tokens, earlier=before.tokens, kept=kept, suffix=tokens.suffix[kept:])
        if chat:
            chat = ChatRecord.of(before.chat, chat.suffix, chat.tools, chat.reply, chat.usage)
        turns.append(replace(turn, tokens=tokens, chat=chat))
    return replace(trajectory, turns=tuple(turns))
