"""Chats that spell out their tools, calls and results in the text, as Hermes and Glaive do.

A model's template writes these in its own markup, so they are taken out of the text.
"""

import json
import re
from collections.abc import Iterator

from envhub.agents.records.codec import Json
from envhub.agents.records.messages import Tools
from envhub.integrations.datasets.readers.dialects.calls import call_of, tagged_calls
from envhub.integrations.datasets.readers.dialects.tools import merged, tools_of
from envhub.integrations.datasets.readers.dialects.values import UnusableRow, literal

_LISTING = re.compile(r"<tools>\s*+([\[{].*?)</tools>", re.DOTALL)
_CALL_SYNTAX = re.compile(
    r"<tool_call>(?:\s|\\n)*+(?:\{|<function).*?</tool_call>"
    r"|Use the following pydantic model json schema[^\n]*\}",
    re.DOTALL,
)
_ABOUT_MARKUP = re.compile(
    r"</?tool(?:s|_call|_response)>|^\s*(?:# Tools|Here are the available tools:|Example:)\s*$"
)
_RESULT = re.compile(r"<tool_response>\s*+(.*?)</tool_response>", re.DOTALL)
_OBJECT = re.compile(r'\{\s*"(?:name|type)"')
_GLAIVE_CALL = re.compile(r"<functioncall>\s*(?=\{)")
_QUOTED_ARGUMENTS = re.compile(r"""\{\s*"name":\s*"([^"]+)",\s*"arguments":\s*'(.*)'\s*\}""", re.S)
_DECODER = json.JSONDecoder(strict=False)


def without_tool_text(entries: list[Json], tools: Tools) -> tuple[list[Json], Tools]:
    """A chat and its tools, in which each tool, call and result stands once, apart from the text.

    A chat that has tools only in its prompt states its own protocol, and stays as it is written.
    """
    if any(_GLAIVE_CALL.search(_text(entry, "assistant")) for entry in entries):
        entries, listed = from_glaive(entries)
        tools = merged(tools, listed)
    if tools:
        entries, listed = _without_listing(entries)
        tools = merged(tools, listed)
        entries = [e if e.get("tool_calls") else e | _tagged_calls(e) for e in entries]
    if not any(entry.get("tool_calls") for entry in entries):
        described = {tool["name"] for e in entries for _, tool in _schemas(_text(e, "system"))}
        tools = () if all(tool["name"] in described for tool in tools) else tools
    return [*_with_results(entries)], tools


def from_glaive(entries: list[Json]) -> tuple[list[Json], Tools]:
    """A chat with `<functioncall>` replies, and the tools that its system prompt had."""
    tools = list[Json]()
    read = []
    for entry in entries:
        system = _text(entry, "system")
        if schemas := [*_schemas(system)]:
            for written, tool in schemas:
                system = system.replace(written, "")
                tools.append(tool)
            entry = entry | {"content": system.rstrip("-:[], \n")}
        prose, *calls = _GLAIVE_CALL.split(_text(entry, "assistant"))
        if calls:
            entry = entry | {"content": prose.strip(), "tool_calls": [*map(_glaive_call, calls)]}
        read.append(entry)
    return read, tools_of(tools)


def _text(entry: Json, *roles: str) -> str:
    """A message's content, if that is text and the message has one of the roles."""
    content = entry["content"]
    return content if entry["role"] in roles and isinstance(content, str) else ""


def _tagged_calls(entry: Json) -> Json:
    return tagged_calls(_text(entry, "assistant")) or {}


def _glaive_call(text: str) -> Json:
    text = text.strip().removesuffix("<|endoftext|>").strip().removesuffix("</functioncall>")
    quoted = _QUOTED_ARGUMENTS.fullmatch(text.strip())
    call = literal(text) or (quoted and {"name": quoted[1], "arguments": quoted[2]})
    arguments = call.get("arguments") or {} if isinstance(call, dict) else None
    arguments = literal(arguments) if isinstance(arguments, str) else arguments
    if not (call and isinstance(arguments, dict)):
        raise UnusableRow("a <functioncall> is not valid JSON")
    return call_of(call | {"arguments": arguments})


def _schemas(text: str) -> Iterator[tuple[str, Json]]:
    """Each function schema that stands in a text as JSON, after the text that it takes up."""
    end = 0
    while found := _OBJECT.search(text, end):
        try:
            value, end = _DECODER.raw_decode(text, found.start())
        except ValueError:
            end = found.end()
            continue
        tool = value.get("function", value)
        is_named = isinstance(tool, dict) and isinstance(tool.get("name"), str)
        if is_named and tool.keys() & {"parameters", "description"}:
            yield text[found.start() : end], tool


def _without_listing(entries: list[Json]) -> tuple[list[Json], Tools]:
    """The chat without its first message's `<tools>` and sentences on markup, and those tools."""
    text = _text(entries[0], "system", "user") if entries else ""
    if not (listing := _LISTING.search(text)):
        return entries, ()
    listed = tools_of(literal(listing[1]) or [tool for _, tool in _schemas(listing[1])])
    text = _CALL_SYNTAX.sub("\n", _LISTING.sub("\n", text))
    sentences = re.findall(r"[^.\n]*[.\n]?", text)
    kept = "".join(sentence for sentence in sentences if not _ABOUT_MARKUP.search(sentence))
    kept = re.sub(r"\n\s*\n", "\n\n", kept).strip()
    return [*([entries[0] | {"content": kept}] if kept else []), *entries[1:]], listed


def _with_results(entries: list[Json]) -> Iterator[Json]:
    """The chat with one tool message for each result. One that answers no call is the user's."""
    is_answer = False
    is_tagged = False
    for entry in entries:
        text = _text(entry, "user", "tool")
        results = _RESULT.findall(text) if not _RESULT.sub("", text).strip() else []
        if is_answer and results:
            call_id = entry.get("tool_call_id") if len(results) == 1 else None
            for result in results:
                yield {"role": "tool", "content": result.strip(), "tool_call_id": call_id}
        elif entry["role"] == "tool":
            yield entry if is_answer or (is_tagged and not results) else entry | {"role": "user"}
        else:
            is_answer = bool(entry.get("tool_calls"))
            is_tagged = "<tool_call>" in str(entry["content"])
            yield entry
