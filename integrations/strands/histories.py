"""The marks by which a later invocation is known to continue a Strands agent's history.

Strands gives each message a `tracking_id`, which survives copies and saved sessions. A history that
a client sends as plain text has none, so it is known by all that the two sides said.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

from strands import Agent

from envhub.agents.records.messages import Message, digest
from envhub.integrations.strands_format import Block, read_messages


def speakers_of(root: Any) -> Iterator[Agent]:
    """The agents whose histories are the conversation: the agent itself, or a team's nodes.

    An agent that serves as a tool is not among them, as many conversations may share it.
    """
    if isinstance(root, Agent):
        yield root
    for node in getattr(root, "nodes", {}).values():
        yield from speakers_of(node.executor)


def marks_within(history: Sequence[Block]) -> list[str]:
    """A mark for each message, from the latest to the first."""
    has_ids = all(message.get("tracking_id") for message in history)
    words = [""] * len(history) if has_ids else _words_up_to_each(history)
    return [m.get("tracking_id") or mark for m, mark in zip(history, words, strict=True)][::-1]


def marks_of_end(start: Sequence[Block], end: Sequence[Block], is_answered: bool) -> set[str]:
    """The marks of the history `end`, which an invocation made of its history and prompt, `start`.

    Args:
        is_answered: Whether the invocation came to its end. If not, only an id marks it: the same
            question in the same words is another attempt, and must not erase this one.
    """
    if not end:
        return set()
    last = end[-1]
    # An id that was there before may be that of an example, which other agents are given too.
    marks = {last.get("tracking_id")} - {message.get("tracking_id") for message in start}
    if is_answered and _words_of(last):
        # A client may keep what a conversation manager has trimmed.
        marks |= {_words_up_to_each(history)[-1] for history in (end, [*start, last])}
    return {mark for mark in marks if mark}


def _words_up_to_each(history: Sequence[Block]) -> list[str]:
    def extended(before: str, message: Block) -> str:
        words = _words_of(message)
        return digest([Message("user", before), words]) if words else before

    return list(accumulate(history, extended, initial=""))[1:]


def _words_of(message: Block) -> Message | None:
    """What a message says to the other side. Clients drop reasoning, calls and results."""
    if any("toolUse" in block or "toolResult" in block for block in message["content"]):
        return None
    [read] = read_messages([message])
    text = read.parts.text if read.parts else read.content
    return Message(read.role, text.strip(), read.images)
