"""Episodes as chats to fine-tune on: OpenAI's messages, and ShareGPT as LLaMA-Factory reads it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from envhub.agents.codec import Json
from envhub.agents.messages import Message, Tools
from envhub.agents.records import Episode, Trajectory
from envhub.agents.views import as_exchange
from envhub.integrations.chat_format import write_messages, write_tools
from envhub.tools.calls import load_json


@dataclass
class _Chat:
    """`own` has the places of the replies that were given to just this history."""

    messages: tuple[Message, ...] = ()
    tools: Tools = ()
    own: set[int] = field(default_factory=set)


def openai_rows(episode: Episode) -> Iterator[Json]:
    """A reply that is only history in a row has the weight 0."""
    for facts, chat in _chats(episode):
        messages = write_messages(chat.messages, calls_at_end=bool(chat.tools))
        for place, message in enumerate(messages):
            if message["role"] == "assistant" and place not in chat.own:
                message["weight"] = 0
        tools = {"tools": write_tools(chat.tools)} if chat.tools else {}
        yield {"messages": messages, **tools, "metadata": facts}


def sharegpt_rows(episode: Episode) -> Iterator[Json]:
    """The two sides alternate, so neighbours of one side are joined."""
    for facts, chat in _chats(episode):
        system, talk, images = [], list[dict[str, str]](), list[str]()
        written = write_messages(chat.messages, calls_at_end=bool(chat.tools))
        for message, entry in zip(chat.messages, written, strict=True):
            if message.role == "system":
                system.append(message.content)
                continue
            who, text = _speech(message, entry)
            text = "<image>" * len(message.images) + text.replace("<image>", "<\u200bimage>")
            images += [image.data_url for image in message.images]
            if talk and (who in _MODEL) == (talk[-1]["from"] in _MODEL):
                who = "gpt" if who in _MODEL else talk[-1]["from"]
                text = f"{talk.pop()['value']}\n{text}"
            talk.append({"from": who, "value": text})
        tools = json.dumps(chat.tools, ensure_ascii=False) if chat.tools else ""
        head = {"conversations": talk, "system": "\n".join(system), "tools": tools}
        yield head | {"images": images, "metadata": facts}


_MODEL = ("gpt", "function_call")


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


def _chats(episode: Episode) -> Iterator[tuple[Json, _Chat]]:
    for trajectory in episode.own:
        facts = {"env": episode.task.env, "task": episode.task.id, "agent": trajectory.agent}
        outcome = {
            "score": episode.score_of(trajectory),
            "reward": trajectory.reward,
        }
        yield from ((facts | outcome, chat) for chat in _split(trajectory))


def _split(trajectory: Trajectory) -> list[_Chat]:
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
        last.messages, last.tools = messages, tools
        last.own.add(len(messages) - 1)
    return chats


def _said(messages: tuple[Message, ...]) -> list[Any]:
    return [(message.role, message.content, message.images) for message in messages]
