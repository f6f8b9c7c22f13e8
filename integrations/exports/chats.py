"""Episodes as chats to fine-tune on: OpenAI's messages, and ShareGPT as LLaMA-Factory reads it."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envhub.agents import Episode, Trajectory
from envhub.agents.records.codec import Json
from envhub.agents.records.messages import Message, Tools
from envhub.agents.sampling.reply_parts import parts_of
from envhub.integrations.chat_format import write_messages, write_tools
from envhub.integrations.exports.columns import without_empty
from envhub.integrations.exports.turns import (
    SeenTargets,
    exchanges,
    is_first_copy,
    metadata_of,
    plain_text,
    typed_calls,
    with_calls_apart,
)

_MODEL = ("gpt", "function_call")
_AS_HISTORY = {"weight": 0, "loss": False}  # trainers know it by one name or the other


@dataclass
class _Chat:
    """The messages of one row. `targets` are the indices of the replies to train on."""

    messages: tuple[Message, ...] = ()
    tools: Tools = ()
    targets: set[int] = field(default_factory=set)


def openai_rows(episode: Episode, seen: SeenTargets) -> Iterator[Json]:
    """An episode's rows in OpenAI's format. A reply that is only history has the weight 0."""
    for metadata, chat in _chats(episode, seen):
        messages = write_messages(with_calls_apart(chat.messages, chat.tools))
        for place, message in enumerate(messages):
            if message["role"] == "assistant" and place not in chat.targets:
                message["weight"] = 0
        tools = {"tools": write_tools(chat.tools)} if chat.tools else {}
        yield {"messages": messages, **tools, "metadata": metadata}


def sharegpt_rows(episode: Episode, seen: SeenTargets) -> Iterator[Json]:
    """An episode's ShareGPT rows. The two sides must alternate, so one side's turns are joined."""
    for metadata, chat in _chats(episode, seen):
        system = []
        turns = list[Json]()
        images = list[str]()
        for place, message in enumerate(with_calls_apart(chat.messages, chat.tools)):
            if message.role == "system":
                system.append(message.content)
                continue
            speaker, text = _sharegpt_turn(message)
            text = "<image>" * len(message.images) + text.replace("<image>", "<\u200bimage>")
            images += [image.data_url for image in message.images]
            if turns and (speaker in _MODEL) == (turns[-1]["from"] in _MODEL):
                speaker = "gpt" if speaker in _MODEL else turns[-1]["from"]
                text = f"{turns.pop()['value']}\n{text}"
            is_history = speaker in _MODEL and place not in chat.targets
            turns.append({"from": speaker, "value": text} | (_AS_HISTORY if is_history else {}))
        tools = json.dumps(chat.tools, ensure_ascii=False) if chat.tools else ""
        head = {"conversations": turns, "system": "\n".join(system), "tools": tools}
        yield head | {"images": images, "metadata": metadata}


def has_history(row: Json) -> bool:
    """Whether a ShareGPT row shows a reply that is not a target."""
    return any("weight" in turn for turn in row["conversations"])


def maskable(rows: Iterable[Json], folder: Path) -> Iterator[Json]:
    """The ShareGPT rows, split to one target each if any row has a reply that is only history.

    LLaMA-Factory reads no mark on a reply: it learns all of a row's replies, or under
    `mask_history` the last. Until it is known which fits, the rows wait in a file in `folder`.
    They have the column `images` only if any has an image, as trainers take it for vision data.
    """
    with tempfile.TemporaryFile("w+", encoding="ascii", dir=folder) as waiting:
        must_mask = False
        for row in rows:
            must_mask |= has_history(row)
            waiting.write(json.dumps(row) + "\n")
        waiting.seek(0)
        whole = map(json.loads, waiting)
        split = (part for row in whole for part in _by_reply(row)) if must_mask else whole
        yield from without_empty(split, {"images": []}, folder)


def _by_reply(row: Json) -> Iterator[Json]:
    history = list[Json]()
    image_count = 0
    for turn in row["conversations"]:
        image_count += turn["value"].count("<image>")
        is_reply = turn["from"] in _MODEL
        if is_reply and "weight" not in turn:
            yield row | {"conversations": [*history, turn], "images": row["images"][:image_count]}
        history.append(turn | _AS_HISTORY if is_reply else turn)


def _sharegpt_turn(message: Message) -> tuple[str, str]:
    """A message's speaker and text. A `function_call` can hold calls and nothing else."""
    if message.role != "assistant":
        return "observation" if message.role == "tool" else "human", message.content
    parts = parts_of(message)
    calls = typed_calls(parts)
    if parts.text or parts.reasoning or not calls:
        return "gpt", plain_text(message)
    return "function_call", json.dumps(calls if len(calls) > 1 else calls[0], ensure_ascii=False)


def _chats(episode: Episode, seen: SeenTargets) -> Iterator[tuple[Json, _Chat]]:
    for trajectory in episode.own:
        metadata = metadata_of(episode, trajectory)
        yield from ((metadata, chat) for chat in _split(trajectory, seen) if chat.targets)


def _split(trajectory: Trajectory, seen: SeenTargets) -> list[_Chat]:
    """A trajectory's chats. Turns share a chat while each prompt extends the previous one."""
    chats: list[_Chat] = []
    for exchange in exchanges(trajectory):
        messages, tools, _ = exchange
        last = chats[-1] if chats else _Chat()
        extends_last = _contents(messages[: len(last.messages)]) == _contents(last.messages)
        if not (chats and extends_last and tools == last.tools):
            last = _Chat()
            chats.append(last)
        last.messages = messages
        last.tools = tools
        if is_first_copy(exchange, seen):
            last.targets.add(len(messages) - 1)
    return chats


def _contents(messages: tuple[Message, ...]) -> list[Any]:
    return [(message.role, message.content, message.images) for message in messages]
