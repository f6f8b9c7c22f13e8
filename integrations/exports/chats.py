"""Episodes as chats to fine-tune on: OpenAI's messages, and ShareGPT as LLaMA-Factory reads it."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envhub.agents import Episode, Trajectory
from envhub.agents.records.codec import Json
from envhub.agents.records.messages import Message, Tools, digest
from envhub.agents.records.views import as_exchange
from envhub.integrations.chat_format import write_messages, write_tools
from envhub.tools.calls import load_json

SeenTargets = set[tuple[int, str]]
"""The turns of a tree of episodes that are a row's targets. Other branches show them as history."""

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
        messages = write_messages(chat.messages, calls_at_end=bool(chat.tools))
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
        written = write_messages(chat.messages, calls_at_end=bool(chat.tools))
        for place, (message, entry) in enumerate(zip(chat.messages, written, strict=True)):
            if message.role == "system":
                system.append(message.content)
                continue
            speaker, text = _sharegpt_turn(message, entry)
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
    """
    with tempfile.TemporaryFile("w+", encoding="ascii", dir=folder) as waiting:
        must_mask = False
        for row in rows:
            must_mask |= has_history(row)
            waiting.write(json.dumps(row) + "\n")
        waiting.seek(0)
        for row in map(json.loads, waiting):
            yield from _by_reply(row) if must_mask else [row]


def _by_reply(row: Json) -> Iterator[Json]:
    history = list[Json]()
    image_count = 0
    for turn in row["conversations"]:
        image_count += turn["value"].count("<image>")
        is_reply = turn["from"] in _MODEL
        if is_reply and "weight" not in turn:
            yield row | {"conversations": [*history, turn], "images": row["images"][:image_count]}
        history.append(turn | _AS_HISTORY if is_reply else turn)


def _sharegpt_turn(message: Message, entry: Json) -> tuple[str, str]:
    """A message's speaker and text. A `function_call` can hold calls and nothing else."""
    if message.role != "assistant":
        return "observation" if message.role == "tool" else "human", message.content
    functions = [call["function"] for call in entry.get("tool_calls", ())]
    calls: Any = [{"name": f["name"], "arguments": load_json(f["arguments"])} for f in functions]
    has_text = entry["content"] or "reasoning_content" in entry
    if has_text or not calls or not all(isinstance(call["arguments"], dict) for call in calls):
        return "gpt", message.content
    return "function_call", json.dumps(calls if len(calls) > 1 else calls[0], ensure_ascii=False)


def _chats(episode: Episode, seen: SeenTargets) -> Iterator[tuple[Json, _Chat]]:
    task = episode.task
    for trajectory in episode.own:
        metadata: Json = {"env": task.env, "task": task.id, "agent": trajectory.agent}
        metadata |= {"score": episode.score_of(trajectory), "reward": trajectory.reward}
        yield from ((metadata, chat) for chat in _split(trajectory, seen) if chat.targets)


def _split(trajectory: Trajectory, seen: SeenTargets) -> list[_Chat]:
    """A trajectory's chats. Turns share a chat while each prompt extends the previous one."""
    chats: list[_Chat] = []
    for turn in trajectory.turns:
        last = chats[-1] if chats else _Chat()
        messages = turn.chat.messages if turn.chat else (*last.messages, *as_exchange(turn))
        tools = turn.chat.tools if turn.chat else last.tools
        extends_last = _contents(messages[: len(last.messages)]) == _contents(last.messages)
        if not (chats and extends_last and tools == last.tools):
            last = _Chat()
            chats.append(last)
        last.messages = messages
        last.tools = tools
        if turn.node is not None:
            key = (turn.node, digest(messages))
            if key in seen:
                continue
            seen.add(key)
        last.targets.add(len(messages) - 1)
    return chats


def _contents(messages: tuple[Message, ...]) -> list[Any]:
    return [(message.role, message.content, message.images) for message in messages]
