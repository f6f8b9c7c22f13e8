"""Replies in the plain convention, which has `<think>` and `<tool_call>` tags.

It is the form of a message's `content`, and of all text that has no chat template behind it.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from envhub.agents.records.messages import Message, Parts, Tools
from envhub.agents.sampling.markup import PLAIN, PLAIN_MARKS, THINK, with_calls, without_open_end
from envhub.agents.sampling.tool_calls import CALL_MARKS, write_call
from envhub.tools.calls import load_json

_MARKS = (*CALL_MARKS, *(mark for marks in PLAIN_MARKS for mark in marks))
_NO_LONGER_PROSE = re.compile("|".join([*map(re.escape, _MARKS), r'\{\s*(?:"|$)']))


def parts_of(message: Message, tools: Tools | None = None) -> Parts:
    """An assistant message's own parts, or else those that its content spells.

    Calls that are still in the text are split off only if `tools` is given, which may be empty.
    """
    parts = message.parts or _parts_of_text(message.content)
    if message.parts and not parts.reasoned and (inner := _parts_of_text(parts.text)).reasoning:
        parts = replace(inner, calls=parts.calls)  # a chat API passed the tags on as text
    return parts if tools is None else with_calls(parts, tools)


def parse_parts(reply: str, ids: Iterator[str] | None, tools: Tools = ()) -> Parts:
    """The reply's text, reasoning and calls. Each call gets the next of `ids`.

    Without `ids`, or if no call can be read, everything after the reasoning is text.
    """
    if ids is None:
        return PLAIN.split(reply).as_parts(None)
    return with_ids(PLAIN.split(reply).as_parts(tools), ids)


def json_parts(reply: str, tools: Tools) -> Parts | None:
    """The parts of a reply whose answer is JSON and no call. Marks in its strings are data."""
    reasoning = ""
    text = reply
    if load_json(text) is None:
        reasoning, _, text = reply.partition(THINK.close)
    parts = Parts(text.strip(), reasoning.strip().removeprefix(THINK.open).strip())
    names = {tool["name"] for tool in tools}
    if load_json(text) is None or any(call.name in names for call in with_calls(parts).calls):
        return None
    return parts


def with_ids(parts: Parts, ids: Iterator[str]) -> Parts:
    """The parts, in which each call that has no id gets the next of `ids`."""
    return replace(parts, calls=tuple(replace(c, id=c.id or next(ids)) for c in parts.calls))


def message_from_parts(parts: Parts) -> Message:
    """The assistant message that has these parts. Arguments that are not JSON stay malformed."""
    if parts.cut_off:
        return Message("assistant", THINK.open + parts.reasoning, parts=parts)
    pieces = [f"{THINK.open}{parts.reasoning}{THINK.close}" if parts.reasoning else "", parts.text]
    for call in parts.calls:
        parsed = load_json(call.arguments or "{}")
        pieces.append(write_call(call.name, call.arguments if parsed is None else parsed))
    return Message("assistant", "\n".join(filter(None, pieces)), parts=parts)


def streamable_parts(start: str) -> Parts:
    """What can be streamed of a reply's start: how its reasoning and its text will begin.

    Only a closing mark that was never opened, or a second block, can prove that wrong.
    """
    text = start.lstrip()
    reasoning = ""
    if marks := next((marks for marks in PLAIN_MARKS if text.startswith(marks.open)), None):
        text, reasoning, _, is_open = PLAIN.split(text, is_cut=True)
        if is_open or marks.close in reasoning:  # it is not yet sure which mark is the end
            return Parts(reasoning=_settled(reasoning.partition(marks.close)[0]).strip())
    text = _settled(_NO_LONGER_PROSE.split(text, 1)[0]).lstrip()
    return Parts("" if text.startswith("[") else text, reasoning)  # a list of calls, perhaps


@lru_cache(1024)  # every prompt shows an episode's earlier replies again
def _parts_of_text(text: str) -> Parts:
    return PLAIN.split(text).as_parts(None)


def _settled(text: str) -> str:
    """Without an end that may become a mark, a longer character, or the gap before a call."""
    return re.sub(r"^[\s\[\ufffd]+", "", without_open_end(text, _MARKS)[::-1])[::-1]
