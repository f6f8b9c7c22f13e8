"""What the chat formats share: each turn as a chat, and each reply in its parts."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from envhub.agents import Episode, Trajectory
from envhub.agents.records.codec import Json
from envhub.agents.records.messages import Message, Parts, Tools, digest
from envhub.agents.records.views import as_exchange
from envhub.agents.sampling.markup import THINK
from envhub.agents.sampling.reply_parts import message_from_parts, parts_of
from envhub.tools.calls import load_json

SeenTargets = set[tuple[int, str]]
"""The turns of a tree of episodes that are a row's targets. Other branches show them as history."""


class Exchange(NamedTuple):
    """One turn as a chat: its prompt, and then its reply. `node` is the turn's."""

    messages: tuple[Message, ...]
    tools: Tools
    node: int | None


def typed_calls(parts: Parts) -> list[Json]:
    """Each call's `name` and `arguments`. There are none unless all arguments are objects."""
    calls = [{"name": c.name, "arguments": load_json(c.arguments or "{}")} for c in parts.calls]
    return calls if all(isinstance(call["arguments"], dict) for call in calls) else []


def flaw_of(reply: Message, tools: Tools) -> str:
    """Why SFT must not teach a reply, or an empty string. Later prompts may still show it."""
    parts = parts_of(reply, tools or None)
    if parts.cut_off:
        return "the reply is cut off in its reasoning"
    if parts.malformed or (parts.calls and not typed_calls(parts)):
        return "the reply has a malformed tool call"
    return ""


def plain_text(reply: Message) -> str:
    """A reply with `<think>` and `<tool_call>` tags, whatever marks its model has."""
    parts = parts_of(reply)
    has_other_marks = parts.reasoning and not reply.content.lstrip().startswith(THINK.open)
    if parts.malformed or not (parts.calls or has_other_marks):
        return reply.content
    return message_from_parts(parts).content


def with_calls_apart(messages: Sequence[Message], tools: Tools) -> list[Message]:
    """The messages, with calls split off if results follow, or at the end if there are tools."""
    split = []
    for message, following in itertools.zip_longest(messages, messages[1:]):
        has_calls = following.role == "tool" if following else bool(tools)
        is_split = has_calls and message.role == "assistant"
        split.append(replace(message, parts=parts_of(message, tools)) if is_split else message)
    return split


def exchanges(trajectory: Trajectory) -> Iterator[Exchange]:
    """Each turn as a chat. A script's turn adds its observation and reply to the turn before."""
    messages: tuple[Message, ...] = ()
    tools: Tools = ()
    for turn in trajectory.turns:
        messages = turn.chat.messages if turn.chat else (*messages, *as_exchange(turn))
        tools = turn.chat.tools if turn.chat else tools
        yield Exchange(messages, tools, turn.node)


def is_first_copy(exchange: Exchange, seen: SeenTargets) -> bool:
    """Whether no other branch of a tree has had this turn. It is then added to `seen`."""
    if exchange.node is None:
        return True
    key = (exchange.node, digest(exchange.messages))
    is_first = key not in seen
    seen.add(key)
    return is_first


def metadata_of(episode: Episode, trajectory: Trajectory) -> Json:
    """The `metadata` of a trajectory's rows."""
    metadata: Json = {"env": episode.task.env, "task": episode.task.id, "agent": trajectory.agent}
    return metadata | {"score": episode.score_of(trajectory), "reward": trajectory.reward}
