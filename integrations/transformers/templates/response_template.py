"""Parsing a reply by a tokenizer's own `response_template`, which transformers runs."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from transformers import PreTrainedTokenizerBase

from envhub.agents.records.messages import Message, Parts, ToolCall, Tools
from envhub.agents.sampling.markup import PLAIN
from envhub.agents.sampling.reply_parts import message_from_parts, parts_of
from envhub.tools.calls import call_from_json

_REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")


def read_by_response_template(
    tokenizer: PreTrainedTokenizerBase, reply: str, prompt: str, tools: Tools | None, known: Message
) -> Message:
    """The reply as the tokenizer reads it.

    Args:
        reply: The sampled text, with the token that ended it.
        known: The reply as its `Markup` reads it. It tells what a response template can't: that
            the reasoning was never closed, or that a call is broken.
    """
    ours = parts_of(known)
    if ours.cut_off or ours.malformed:
        return known
    functions: Any = [{"type": "function", "function": tool} for tool in tools or ()]
    try:
        parts = _as_parts(tokenizer.parse_response(reply, prefix=prompt, tools=functions))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return replace(known, parts=replace(ours, malformed=True))
    is_same = (parts.text, parts.reasoning, parts.calls) == (ours.text, ours.reasoning, ours.calls)
    if is_same or (parts.calls and tools is None):
        return known
    if parts.reasoning and not (parts.text or parts.calls):
        return message_from_parts(Parts(reasoning=parts.reasoning, cut_off=True))
    return message_from_parts(replace(parts, reasoned=parts.reasoned or ours.reasoned))


def _as_parts(message: Any) -> Parts:
    fields: Mapping[str, Any] = message
    reasoning = next(filter(None, map(fields.get, _REASONING_FIELDS)), "").strip()
    inner = PLAIN.split(fields.get("content") or "")  # a prompt may ask for `<think>` tags
    calls = []
    for entry in fields.get("tool_calls") or ():
        if not (call := call_from_json(entry.get("function", entry))):
            raise ValueError("a broken call")
        calls.append(ToolCall("", call.name, json.dumps(call.arguments, ensure_ascii=False)))
    reasoning = "\n".join(filter(None, (reasoning, inner.reasoning)))
    return Parts(inner.answer.strip(), reasoning, tuple(calls))
