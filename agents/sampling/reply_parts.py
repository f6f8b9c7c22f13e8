"""Converting between a reply as a model writes it, and its parts as chat APIs pass them."""

import json
import re
from collections.abc import Iterator

from envhub.agents.records.messages import Message, Parts, ToolCall
from envhub.agents.sampling.sampler import after_reasoning
from envhub.agents.sampling.tool_calls import parse_calls, write_call
from envhub.tools.calls import load_json

_THINK = "<think>"
_END_THINK = "</think>"
_MARK = re.compile(r'</think>|<tool_call>|<\|python_tag\|>|\[TOOL_CALLS\]|\{\s*(?:"|$)')
_MARK_START = re.compile(r"<[\w|/]{0,12}$|\[[A-Z_]{0,10}$")


def parse_parts(reply: str, ids: Iterator[str] | None) -> Parts:
    """The reply's text, reasoning and calls. Each call gets the next of `ids`.

    Without `ids`, or if no call can be read, everything after the reasoning is text.
    """
    reasoning, closed, _ = reply.rpartition(_END_THINK)
    if not closed and reply.lstrip().startswith(_THINK):  # it was cut off while it reasoned
        return Parts(reasoning=_unwrapped(reply))
    prose, calls, _ = parse_calls(reply)
    if not (ids and calls):
        return Parts(after_reasoning(reply), _unwrapped(reasoning))
    typed = (
        ToolCall(next(ids), c.name, json.dumps(c.arguments, ensure_ascii=False)) for c in calls
    )
    return Parts(prose, _unwrapped(reasoning), tuple(typed))


def message_from_parts(parts: Parts) -> Message:
    """The assistant message that has these parts. Arguments that are not JSON stay malformed."""
    pieces = [f"{_THINK}{parts.reasoning}{_END_THINK}" if parts.reasoning else "", parts.text]
    for call in parts.calls:
        parsed = load_json(call.arguments or "{}")
        pieces.append(write_call(call.name, call.arguments if parsed is None else parsed))
    return Message("assistant", "\n".join(filter(None, pieces)), parts=parts)


def streamable_parts(start: str) -> Parts:
    """What can be streamed of a reply's start: how its reasoning and its text will begin.

    Only a `</think>` that was never opened, or a second one, can prove that wrong.
    """
    text = start.lstrip()
    reasoning = ""
    if text.startswith(_THINK):
        reasoning, closed, text = text.partition(_END_THINK)
        reasoning = _unwrapped(reasoning if closed else _without_open_end(reasoning))
    text = _without_open_end(_MARK.split(text, 1)[0]).lstrip()
    return Parts("" if text.startswith("[") else text, reasoning)  # a list of calls, perhaps


def _without_open_end(text: str) -> str:
    """Without an end that may become a mark, a longer character, or the gap before a call."""
    return re.sub(r"^[\s\[\ufffd]+", "", _MARK_START.sub("", text)[::-1])[::-1]


def _unwrapped(reasoning: str) -> str:
    return reasoning.lstrip().removeprefix(_THINK).strip()
