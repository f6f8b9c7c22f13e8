"""Our JSONL: an episode on each line, in which every turn has its whole prompt."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from envhub.agents.codec import Json, from_json, to_json
from envhub.agents.model_calls import ChatRecord, shared_length
from envhub.agents.records import Trajectory
from envhub.agents.store import Entry
from envhub.agents.validation import check_record
from envhub.errors import DataError

VERSION = 1

_SAMPLED: tuple[str, ...] = ("response_ids", "logprobs", "temperature", "constraint")
_SAMPLED += ("policy_version", "adapter", "images")
_SAID = ("messages", "tools", "message", "usage")


def flatten(entry: Entry) -> Json:
    data = to_json(entry.episode)
    for trajectory in data["trajectories"]:
        ids, talks, tools = dict[int, list[Any]](), dict[int, list[Any]](), dict[int, Any]()
        for index, turn in enumerate(trajectory["turns"]):
            tokens, chat = turn.pop("tokens"), turn.pop("chat")
            turn |= dict.fromkeys(("prompt_ids", *_SAMPLED, *_SAID))
            if tokens:
                prompt = _prompt(tokens, ids)
                turn |= {"prompt_ids": prompt} | {name: tokens[name] for name in _SAMPLED}
                ids[index] = [*prompt, *tokens["response_ids"]]
            if chat:
                prompt = _prompt(chat, talks)
                talks[index] = [*prompt, chat["reply"]]
                tools[index] = tools[chat["earlier"]] if chat["tools"] is None else chat["tools"]
                turn |= zip(
                    _SAID, (prompt, tools[index], chat["reply"], chat["usage"]), strict=True
                )
    return {"version": VERSION, "phase": entry.phase, "iteration": entry.iteration} | data


def unflatten(data: Mapping[str, Any], number: int) -> Entry:
    data = dict(data)
    if "trajectories" not in data or "version" not in data:
        raise DataError("this is no episode of EnvHub's JSONL: it has no trajectories and version")
    if (version := data.pop("version")) > VERSION:
        raise DataError(f"it has format {version}: upgrade EnvHub to read it")
    phase, iteration = str(data.pop("phase")), int(data.pop("iteration"))
    for trajectory in data["trajectories"]:
        for turn in trajectory["turns"]:
            prompt, sampled = turn.pop("prompt_ids"), {name: turn.pop(name) for name in _SAMPLED}
            messages, tools, reply, usage = map(turn.pop, _SAID)
            whole = {"earlier": None, "kept": 0}
            turn["tokens"] = None if prompt is None else whole | sampled | {"suffix": prompt}
            said = {"suffix": messages, "tools": tools, "reply": reply, "usage": usage}
            turn["chat"] = None if messages is None else whole | said
    check_record(episode := from_json(data), "episode")
    shared = tuple(map(_sharing, episode.trajectories))
    return Entry(number, phase, iteration, replace(episode, trajectories=shared))


def _prompt(record: Json, wholes: Mapping[int, list[Any]]) -> list[Any]:
    return [*wholes.get(record["earlier"], [])[: record["kept"]], *record["suffix"]]


def _sharing(trajectory: Trajectory) -> Trajectory:
    """With each prompt held as the turn before and a suffix again."""
    turns = [*trajectory.turns[:1]]
    for turn in trajectory.turns[1:]:
        tokens, chat, before = turn.tokens, turn.chat, turns[-1]
        if tokens and before.tokens:
            kept = shared_length(before.tokens.ids, tokens.suffix)
            tokens = replace(tokens, earlier=before.tokens, kept=kept, suffix=tokens.suffix[kept:])
        chat = chat and ChatRecord.of(before.chat, chat.suffix, chat.tools, chat.reply, chat.usage)
        turns.append(replace(turn, tokens=tokens, chat=chat))
    return replace(trajectory, turns=tuple(turns))
