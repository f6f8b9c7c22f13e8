"""Reading an endpoint's response: a reply, or the reason why there is none."""

import re
from collections.abc import Mapping
from dataclasses import replace
from enum import Enum, auto
from typing import Any, NamedTuple

from envhub.agents import Reply, Usage
from envhub.agents.records.episodes import FinishReason
from envhub.agents.sampling.markup import PLAIN, Split
from envhub.integrations.chat_format import read_message
from envhub.tools.calls import load_json

# Providers add their own finish reasons to OpenAI's.
_CUT_OFF = {"length", "max_tokens", "model_length", "model_context_window_exceeded"}
_BROKEN_OFF = re.compile("error|abort|cancel|fail|timeout|overloaded|insufficient_system_resource")
_FILTERED_REPLY = re.compile(
    "content_filter|safety|sensitive|recitation|prohibited|blocklist|spii|guardrail|refusal"
)
_FILTERED_PROMPT = re.compile(
    r"content.?(filter|policy|management policy|exists risk)|responsibleaipolicy|usage polic"
    r"|data_?inspection_?failed|prohibited_content|input was flagged"
)
_TOO_LONG = re.compile(
    r"context_length_exceeded|maximum (context|model) length|exceed_context_size"
    r"|prompt is too long|exceeds the (context window|maximum number of tokens)"
)
_ERROR_FIELDS = ("code", "type", "message", "innererror", "inner_error", "detail")


class ProblemKind(Enum):
    """Why a request got no reply."""

    TOO_LONG = auto()
    FILTERED = auto()
    TRANSIENT = auto()
    """The endpoint is the right one, but it is busy, slow or broke off."""
    REFUSED = auto()
    """The cause may be the prompt, a bad moment, or a wrong address, key or model."""
    UNREACHABLE = auto()
    LOCKED_OUT = auto()
    """The key or its quota is no good, which can begin at any time."""


class Problem(NamedTuple):
    """A response without a reply. `retryable` says whether to send the request again."""

    kind: ProblemKind
    cause: str
    retryable: bool = False
    status: int | None = None


def read_answer(status: int, text: str) -> Reply | Problem:
    """The reply in an HTTP response, or what went wrong. An error may have the status 200."""
    body = load_json(text)
    body = body if isinstance(body, dict) else {}
    cause = f"HTTP {status} {text}"
    if status >= 300 or body.get("error") or not isinstance(body.get("choices"), list):
        return _refusal(status, _error_text(body) if body else text.lower(), cause)
    try:
        return _reply(body, cause)
    except (ValueError, LookupError, TypeError, AttributeError):
        return Problem(ProblemKind.TRANSIENT, f"no chat completion in {cause}", True)


def _reply(body: Mapping[str, Any], cause: str) -> Reply | Problem:
    choice = body["choices"][0]
    reason = str(choice.get("finish_reason") or "").lower()
    if _FILTERED_REPLY.search(reason):
        return Problem(ProblemKind.FILTERED, f"the reply ended with {reason!r}", True)
    message = choice.get("message")
    fields = {
        "content": message.get("content") or message.get("refusal"),
        "tool_calls": message.get("tool_calls"),
    }
    reasoning = _reasoning(message)
    is_void = not (reason or reasoning or any(fields.values()))
    if is_void or choice.get("error") or _BROKEN_OFF.search(reason):
        return Problem(ProblemKind.TRANSIENT, f"the reply was broken off: {cause}", True)
    finish: FinishReason = "length" if reason in _CUT_OFF else "stop"
    reply = Reply(read_message(fields).content, finish, usage=_usage(body.get("usage")))
    return _with_reasoning(reply, reasoning, bool(fields["tool_calls"])) if reasoning else reply


def _reasoning(message: Mapping[str, Any]) -> str:
    """The reasoning in a field of its own, or in the `thinking` chunks of Mistral's content."""
    for key in ("reasoning_content", "reasoning", "thinking"):
        if isinstance(text := message.get(key), str) and text.strip():
            return text.strip()
    content = message.get("content")
    chunks = content if isinstance(content, list) else ()
    thoughts = [chunk["thinking"] for chunk in chunks if chunk.get("type") == "thinking"]
    return "".join(read_message({"content": thought}).content for thought in thoughts).strip()


def _with_reasoning(reply: Reply, reasoning: str, has_calls: bool) -> Reply:
    """The reply with the reasoning that the server took out of it."""
    later = PLAIN.split(reply.text, is_cut=reply.finish_reason == "length")
    has_answer = bool(reply.text.strip())
    split = Split(reply.text, reasoning, has_answer, cut_off=not has_answer).then(later)
    return replace(reply, text=split.as_text(), parts=split.as_parts(() if has_calls else None))


def _refusal(status: int, error_text: str, cause: str) -> Problem:
    if status in (401, 402) or "insufficient_quota" in error_text:
        return Problem(ProblemKind.LOCKED_OUT, cause, False, status)
    if status in (408, 429):
        return Problem(ProblemKind.TRANSIENT, cause, True, status)
    if _TOO_LONG.search(error_text):
        return Problem(ProblemKind.TOO_LONG, cause, False, status)
    if status < 500 and _FILTERED_PROMPT.search(error_text):  # a 5xx: the filter itself is down
        return Problem(ProblemKind.FILTERED, cause, status < 300, status)
    if status < 300:
        return Problem(ProblemKind.REFUSED, f"no chat completion in {cause}", True, status)
    if status < 400:
        return Problem(
            ProblemKind.REFUSED, f"HTTP {status}, a redirect: give the address it leads to"
        )
    return Problem(ProblemKind.REFUSED, cause, status in (403, 409) or status >= 500, status)


def _error_text(body: Mapping[str, Any]) -> str:
    """The server's own words in an error. The rest of the error may quote the prompt."""
    error = body.get("error") or body
    if not isinstance(error, dict):
        return str(error).lower()
    fields = (error.get(name) for name in _ERROR_FIELDS)
    return " ".join(str(field) for field in fields if field and not isinstance(field, list)).lower()


def _usage(usage: object) -> Usage | None:
    names = ("prompt_tokens", "completion_tokens")
    counts: list[Any] = [usage.get(name) if isinstance(usage, dict) else None for name in names]
    return Usage(*counts) if all(type(n) is int and 0 <= n < 2**31 for n in counts) else None
