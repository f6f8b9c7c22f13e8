"""Episodes as chats to fine-tune on: OpenAI's messages, and ShareGPT as LLaMA-Factory reads it."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envhub.agents.records.codec import Json
from envhub.agents.records.episodes import Episode, Trajectory
from envhub.agents.records.messages import Message, Tools, digest
from envhub.agents.records.views import as_exchange
from envhub.integrations.chat_format import write_messages, write_tools
from envhub.tools.calls import load_json

Taught = set[tuple[int, str]]
"""The turns of a tree of episodes that a row has taught. Other branches have them as history."""

_MODEL = ("gpt", "function_call")
_AS_HISTORY = {"weight": 0, "loss": False}  # trainers know it by one name or the other


@dataclass
class _Chat:
    """`own` has the places of the replies that were given to just this history."""

    messages: tuple[Message, ...] = ()
    tools: Tools = ()
    own: set[int] = field(default_factory=set)


def openai_rows(episode: Episode, taught: Taught) -> Iterator[Json]:
    """A reply that is only history in a row has the weight 0."""
    for facts, chat in _chats(episode, taught):
        messages = write_messages(chat.messages, calls_at_end=bool(chat.tools))
        for place, message in enumerate(messages):
            if message["role"] == "assistant" and place not in chat.own:
                message["weight"] = 0
        tools = {"tools": write_tools(chat.tools)} if chat.tools else {}
        yield {"messages": messages, **tools, "metadata": facts}


def sharegpt_rows(episode: Episode, taught: Taught) -> Iterator[Json]:
    """The two sides alternate, so neighbours of one side are joined."""
    for facts, chat in _chats(episode, taught):
        system = []
        talk = list[Json]()
        images = list[str]()
        written = write_messages(chat.messages, calls_at_end=bool(chat.tools))
        for place, (message, entry) in enumerate(zip(chat.messages, written, strict=True)):
            if message.role == "system":
                system.append(message.content)
                continue
            who, text = _speech(message, entry)
            text = "<image>" * len(message.images) + text.replace("<image>", "<\u200bimage>")
            images += [image.data_url for image in message.images]
            if talk and (who in _MODEL) == (talk[-1]["from"] in _MODEL):
                who = "gpt" if who in _MODEL else talk[-1]["from"]
                text = f"{talk.pop()['value']}\n{text}"
            is_history = who in _MODEL and place not in chat.own
            talk.append({"from": who, "value": text} | (_AS_HISTORY if is_history else {}))
        tools = json.dumps(chat.tools, ensure_ascii=False) if chat.tools else ""
        head = {"conversations": talk, "system": "\n".join(system), "tools": tools}
        yield head | {"images": images, "metadata": facts}


def has_history(row: Json) -> bool:
    """Whether a ShareGPT row shows a reply that it must not teach."""
    return any("weight" in turn for turn in row["conversations"])


def maskable(rows: Iterable[Json], folder: Path) -> Iterator[Json]:
    """ShareGPT rows. If any has history, each row of the file teaches only its last reply.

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
    pictures = 0
    for turn in row["conversations"]:
        pictures += turn["value"].count("<image>")
        is_reply = turn["from"] in _MODEL
        if is_reply and "weight" not in turn:
            yield row | {"conversations": [*history, turn], "images": row["images"][:pictures]}
        history.append(turn | _AS_HISTORY if is_reply else turn)


def _speech(message: Message, entry: Json) -> tuple[str, str]:
    """A `function_call` holds only calls, so a reply with more than those keeps them as text."""
    if message.role != "assistant":
        return "observation" if message.role == "tool" else "human", message.content
    functions = [call["function"] for call in entry.get("tool_calls", ())]
    calls: Any = [{"name": f["name"], "arguments": load_json(f["arguments"])} for f in functions]
    if entry["content"] or "reasoning_content" in entry or not calls:
        return "gpt", message.content
    if not all(isinstance(call["arguments"], dict) for call in calls):
        return "gpt", message.content
    return "function_call", json.dumps(calls if calls[1:] else calls[0], ensure_ascii=False)


def _chats(episode: Episode, taught: Taught) -> Iterator[tuple[Json, _Chat]]:
    for trajectory in episode.own:
        facts = {"env": episode.task.env, "task": episode.task.id, "agent": trajectory.agent}
        outcome = {
            "score": episode.score_of(trajectory),
            "reward": trajectory.reward,
        }
        yield from ((facts | outcome, chat) for chat in _split(trajectory, taught) if chat.own)


def _split(trajectory: Trajectory, taught: Taught) -> list[_Chat]:
    """Turns share a chat for as long as each prompt extends the last. A script's always do."""
    chats: list[_Chat] = []
    for turn in trajectory.turns:
        last = chats[-1] if chats else _Chat()
        shown = as_exchange(turn)
        messages = turn.chat.messages if turn.chat else (*last.messages, *shown)
        tools = turn.chat.tools if turn.chat else last.tools
        if (
            not chats
            or tools != last.tools
            or _said(messages[: len(last.messages)]) != _said(last.messages)
        ):
            chats.append(last := _Chat())
        last.messages = messages
        last.tools = tools
        if turn.node is not None:
            if (key := (turn.node, digest(messages))) in taught:
                continue
            taught.add(key)
        last.own.add(len(messages) - 1)
    return chats


def _said(messages: tuple[Message, ...]) -> list[Any]:
    return [(message.role, message.content, message.images) for message in messages]
