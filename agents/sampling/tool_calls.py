"""Tool calls in a model's text, and tools for a model whose chat template has none."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from envhub.agents.records.messages import Message
from envhub.agents.sampling.sampler import after_reasoning
from envhub.tools.calls import Call, call_from_json, load_json

OPEN = "<tool_call>"
CLOSE = "</tool_call>"

_BARE_MARKS = ("<|python_tag|>", "[TOOL_CALLS]")
_MISTRAL = re.compile(r"\[TOOL_CALLS\]([\w.-]+)\[ARGS\]")
_JSON_CALL = re.compile(
    r'\{\s*(?:"type":\s*"function",\s*)?"name":\s*"[^"]{1,200}",\s*"(?:arguments|parameters)"'
)
_DECODER = json.JSONDecoder(strict=False)
_TAGGED_JSON = re.compile(r'<tool_call>\s*+\{(?:[^"<]++|"(?:[^"\\]++|\\.)*+")*+(?=</tool_call>)')
_XML_NAME = re.compile(r"<function=([^<>\n]+)>")
_XML_ARGUMENT = re.compile(r"([^<>\n]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_TOOLS_PROMPT = """You have these tools:
<tools>
{}
</tools>
To call one, write:
<tool_call>
{{"name": "its name", "arguments": {{"an argument": "its value"}}}}
</tool_call>"""


class ParsedCalls(NamedTuple):
    """A reply's text before its calls, the calls, and whether they are all well formed."""

    prose: str
    calls: list[Call]
    well_formed: bool


def parse_calls(reply: str) -> ParsedCalls:
    """The tool calls in a reply, in the format of Qwen (JSON or XML), Llama or Mistral."""
    text = after_reasoning(reply)
    if text.startswith("<think>"):  # it was cut off while it reasoned
        return ParsedCalls(text, [], False)
    prose, *blocks = _TAGGED_JSON.sub(_without_tags, text).split(OPEN)
    if not blocks:
        return _parse_bare(text)
    parts = [block.partition(CLOSE) for block in blocks]
    calls = [_parse_tagged(body.strip()) for body, _, _ in parts]
    is_clean = all(calls) and all(closed and not rest.strip() for _, closed, rest in parts)
    return ParsedCalls(prose.strip(), [call for call in calls if call], is_clean)


def write_call(name: str, arguments: Any) -> str:
    """One tool call as text, in Qwen's format."""
    data = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    return f"{OPEN}\n{data}\n{CLOSE}"


def inline_tools(
    messages: Sequence[Message], tools: Sequence[Mapping[str, Any]]
) -> tuple[Message, ...]:
    """The same chat with the tools in its first message, and their results in user messages."""
    plain: list[Message] = []
    for previous, message in zip((None, *messages), messages, strict=False):
        if message.role == "tool":
            text = f"<tool_response>\n{message.content}\n</tool_response>"
            message = Message("user", text, message.images)
        if previous and previous.role == "tool" and message.role == "user":
            message = _joined(plain.pop(), message)
        plain.append(message)
    if tools:
        listed = _TOOLS_PROMPT.format("\n".join(json.dumps(t, ensure_ascii=False) for t in tools))
        first = plain[0].content
        parts = (first, listed) if plain[0].role == "system" else (listed, first)
        plain[0] = replace(plain[0], content="\n\n".join(parts))
    return tuple(plain)


def _joined(first: Message, second: Message) -> Message:
    return Message("user", f"{first.content}\n{second.content}", first.images + second.images)


def _without_tags(call: re.Match[str]) -> str:
    """The call with `<` escaped, since a tag inside one of its JSON strings is only text."""
    return OPEN + call[0][len(OPEN) :].replace("<", "\\u003c")


def _parse_tagged(body: str) -> Call | None:
    if not (name := _XML_NAME.match(body)):
        return call_from_json(load_json(body))
    found = [_XML_ARGUMENT.match(part) for part in body.split("<parameter=")[1:]]
    return Call(name[1], {f[1]: f[2] for f in found if f}) if all(found) else None


def _parse_bare(text: str) -> ParsedCalls:
    """The calls in untagged text. A broken call is malformed, so it never counts as an answer."""
    mark = next((mark for mark in _BARE_MARKS if text.startswith(mark)), "")
    marked = _MISTRAL.split(text)
    if len(marked) > 1 and not marked[0]:
        pairs = zip(marked[1::2], marked[2::2], strict=True)
        calls = [call_from_json({"name": name, "arguments": body}) for name, body in pairs]
        return ParsedCalls("", [call for call in calls if call], all(calls))
    calls = []
    between = []
    end = len(mark)
    while found := _JSON_CALL.search(text, end):
        between.append(text[end : found.start()])
        try:
            data, end = _DECODER.raw_decode(text, found.start())
        except (ValueError, RecursionError):
            return ParsedCalls(between[0].strip(), [call for call in calls if call], False)
        calls.append(call_from_json(data))
    if not calls:
        return ParsedCalls(text, [], not mark)
    is_clean = all(calls) and not "".join([*between, text[end:]]).strip("[],; \r\n")
    return ParsedCalls(between[0].strip("[ \r\n"), [call for call in calls if call], is_clean)
