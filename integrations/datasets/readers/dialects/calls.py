"""The tool calls of a reply, in the forms that files hold them."""

import ast
import operator
import re
from collections.abc import Mapping
from typing import Any

from envhub.agents.records.codec import Json
from envhub.agents.records.messages import Message
from envhub.agents.sampling.markup import THINK
from envhub.agents.sampling.reply_parts import parts_of
from envhub.errors import DataError
from envhub.integrations.datasets.readers.dialects.values import (
    as_text,
    given,
    is_nested,
    literal,
    objects_in,
    unpacked,
)

CALL_KEYS = ("tool_calls", "function_call", "function_calls")
"""The names under which a message may have its calls."""

_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
# Some files have the two characters \n where a line break was meant.
_TAGGED = re.compile(r"<tool_call>(?:\s|\\n)*+(\{.*?\})(?:\s|\\n)*+</tool_call>", re.DOTALL)
_JSON_START = re.compile(r'^\s*[\[{]|\[?\{\s*"name"', re.MULTILINE)


def call_of(call: Mapping[str, Any], was_text: bool = True) -> Json:
    """A call in OpenAI's form. Its arguments stay an object only if they were never text.

    Only such an object can have been padded with nulls.
    """
    function = call.get("function") or call
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise DataError(f"a tool call needs a 'name': {call!r:.60}")
    arguments: Any = next((function[key] for key in given(function, _ARGUMENT_KEYS)), {})
    if isinstance(arguments, str) and arguments.startswith('"{'):  # it was encoded twice
        arguments = literal(arguments) or arguments
    arguments = as_text(arguments) if was_text else arguments
    return {"id": call.get("id"), "function": {"name": function["name"], "arguments": arguments}}


def calls_in(value: Any, key: str) -> list[Json]:
    """The calls in a message's field: one or a list, as JSON, or as lines of Python."""
    if isinstance(value, str) and (written := _python_calls(value)):
        return written
    calls = unpacked(value) or []
    calls = objects_in([calls] if isinstance(calls, dict) else calls, key)
    return [call_of(call, was_text=not is_nested(value)) for call in calls]


def tagged_calls(text: str) -> Json | None:
    """The fields of a reply whose calls stand in `<tool_call>` tags, if they all can be read."""
    reasoning, rest = _after_thought(text)
    pieces = _TAGGED.split(rest)
    calls = [literal(body) for body in pieces[1::2]]
    is_example = pieces[0].count("```") % 2  # it stands in a block of code
    if (
        is_example
        or not calls
        or not all(isinstance(call, dict) and "name" in call for call in calls)
    ):
        return None
    prose = "\n".join(filter(None, map(_trimmed, pieces[::2])))
    return _fields(reasoning, prose, [call_of(call) for call in calls])


def call_turn(value: Any) -> Json:
    """The fields of ShareGPT's `function_call` turn. Reasoning or text may precede its JSON."""
    if not isinstance(value, str) or literal(value) is not None:
        return _fields("", "", calls_in(value, "function_call"))
    if fields := tagged_calls(value):
        return fields
    reasoning, rest = _after_thought(value)
    for start in _JSON_START.finditer(rest):
        if calls := literal(rest[start.start() :]):
            return _fields(
                reasoning, rest[: start.start()], calls_in(as_text(calls), "function_call")
            )
    raise DataError(f"a function_call must end in the call as JSON, not {value[-60:]!r}")


def with_plain_text(reply: Json) -> Json:
    """A reply that has fields for its reasoning or its calls, with neither in its text."""
    text = reply["content"]
    if not (isinstance(text, str) and (reply["reasoning_content"] or reply["tool_calls"])):
        return reply
    if reply["tool_calls"] and (tagged := tagged_calls(text)):
        names = ([call["function"]["name"] for call in r["tool_calls"]] for r in (reply, tagged))
        if operator.eq(*names):
            reasoning = reply["reasoning_content"] or tagged.get("reasoning_content", "")
            return reply | {"content": tagged["content"], "reasoning_content": reasoning}
    is_repeated = text.partition(THINK.close)[0].strip() == reply["reasoning_content"].strip()
    if not (text.lstrip().startswith(THINK.open) or (THINK.close in text and is_repeated)):
        return reply
    reasoning, rest = _after_thought(text)
    thoughts = dict.fromkeys(filter(None, (reply["reasoning_content"].strip(), reasoning)))
    return reply | {"content": rest, "reasoning_content": "\n".join(thoughts)}


def _after_thought(text: str) -> tuple[str, str]:
    """The reasoning that a text starts with, and the rest. A call inside it is only a draft."""
    parts = parts_of(Message("assistant", text))
    return parts.reasoning, parts.text


def _trimmed(text: str) -> str:
    return "" if text.strip() == "\\n" else text.strip()


def _fields(reasoning: str, text: str, calls: list[Json]) -> Json:
    thought = {"reasoning_content": reasoning} if reasoning else {}
    return {"content": text.strip(), "tool_calls": calls, **thought}


def _python_calls(text: str) -> list[Json]:
    """The calls in lines such as `sky(town="Ulm")`. Any other text has none."""
    if not re.match(r"\s*[\w.]+\(", text):
        return []
    calls = []
    try:
        for line in ast.parse(text.strip()).body:
            call = line.value if isinstance(line, ast.Expr) else None
            if not isinstance(call, ast.Call) or call.args:
                return []
            arguments = {word.arg: ast.literal_eval(word.value) for word in call.keywords}
            calls.append(call_of({"name": ast.unparse(call.func), "arguments": arguments}))
    except (SyntaxError, ValueError, MemoryError):
        return []
    return calls
