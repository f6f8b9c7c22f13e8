"""A row as one chat, or as the two chats of a pair."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from envhub.agents.records.codec import Json
from envhub.agents.records.messages import Tools
from envhub.errors import DataError
from envhub.integrations.datasets.readers.dialects import (
    columns,
    extras,
    masks,
    padding,
    preferences,
)
from envhub.integrations.datasets.readers.dialects.react import split_traces
from envhub.integrations.datasets.readers.dialects.tool_text import from_glaive, without_tool_text
from envhub.integrations.datasets.readers.dialects.tools import merged, tool_keys, tools_in
from envhub.integrations.datasets.readers.dialects.turns import image_source, read_turns, role_of
from envhub.integrations.datasets.readers.dialects.values import given, is_nested, unpacked
from envhub.io.tables import PaddedRow
from envhub.tools.calls import load_json
from envhub.validation import parse

OPTIONS_KEY = "chat_template_kwargs"
"""The column with a row's options for the chat template."""

_BUILT_COLUMNS = {"messages", "tools", "metadata", OPTIONS_KEY}
_OPTION_COLUMNS = {OPTIONS_KEY, "enable_thinking", "reasoning_effort"}
_REPLY_COLUMNS = (*columns.CHAT_KEYS, *columns.REPLY_KEYS, *preferences.CHOSEN_KEYS, "answers")


@dataclass(frozen=True)
class Chat:
    """Messages in OpenAI's form, with the tools that they may call.

    Attributes:
        notes: Remarks on fields of the row that were not used.
    """

    entries: list[Json]
    tools: Tools
    notes: list[str]


def metadata_of(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """A row's metadata, which is empty unless it is an object or the JSON text of one."""
    metadata = row.get("metadata")
    metadata = load_json(metadata) if isinstance(metadata, str) else metadata
    return metadata if isinstance(metadata, dict) else {}


def options_of(row: Mapping[str, Any]) -> Json:
    """The options that a row gives to the chat template."""
    if _OPTION_COLUMNS.isdisjoint(row):
        return {}
    options = {key: row[key] for key in given(row, ["reasoning_effort"])}
    for key in given(row, ["enable_thinking"]):
        options[key] = parse(bool, row[key], key)
    options |= _template_arguments(row)
    options.pop("tools", None)  # they are read as the row's tools
    options.pop("untyped", None)  # the TRL export's mark, which only `datasets` is to see
    return {key: value for key, value in options.items() if value is not None}


def read_chat(row: Mapping[str, Any], is_exact: bool) -> Chat:
    """The chat in a row. If the row `is_exact`, it is a model's prompt, and is not altered."""
    if _BUILT_COLUMNS.issuperset(row):  # a built dataset has many such rows, and no other columns
        return _chat(row, columns.prompt_of(row), [], is_exact)
    messages = columns.messages_of(row)
    extras.refuse_unknown_sides(row, messages)
    notes = list[str]()
    return _chat(row, extras.with_extras(row, messages, notes), notes, is_exact)


def read_pair(row: Mapping[str, Any], is_exact: bool) -> list[Chat]:
    """The chosen and the rejected chat in a row."""
    if preferences.label_of(row) is False:
        raise DataError("a pair's 'label' is false: put the better reply in 'chosen', and drop it")
    chats = []
    for name, messages in zip(("chosen_", "rejected_"), preferences.sides_of(row), strict=True):
        own = {key.removeprefix(name): row[key] for key in row if key.startswith(name)}
        notes = list[str]()
        messages = extras.with_extras(row, extras.with_reasoning(messages, own), notes)
        chats.append(_chat(row, messages, notes, is_exact))
    return chats


def _chat(row: Mapping[str, Any], messages: list[Json], notes: list[str], is_exact: bool) -> Chat:
    entries = read_turns(messages)
    annotated = [message for message in messages if len(message) > 2]  # beyond a role and a text
    prompts = [message for message in annotated if role_of(message) != "assistant"]
    if any(map(masks.asks_for_loss, prompts)):
        notes.append("A mask asks for a loss on a prompt's message, but only replies are learned")
    is_padded, has_padded_calls = _padding(row, prompts)
    tools = _tools(row, annotated, is_padded)
    entries = [
        _without_padding(e, tools, has_padded_calls) if e.get("tool_calls") else e for e in entries
    ]
    if columns.is_glaive(row):
        entries, listed = from_glaive(entries)
        tools = merged(tools, listed)
    if not is_exact:
        entries, tools = without_tool_text(entries, tools)
        entries = [*split_traces(entries)]
        if entries and entries[0]["role"] == "assistant":  # a greeting, which has no prompt
            entries[0] = entries[0] | masks.AS_HISTORY
    if images := row.get("images") or row.get("image"):
        entries = _with_images(images if isinstance(images, list) else [images], entries)
    return Chat(entries, tools, notes)


def _template_arguments(row: Mapping[str, Any]) -> Json:
    if not given(row, [OPTIONS_KEY]):
        return {}
    return dict(parse(dict[str, Any], unpacked(row[OPTIONS_KEY]) or {}, OPTIONS_KEY))


def _tools(row: Mapping[str, Any], messages: list[Json], is_padded: bool) -> Tools:
    """The tools in a row, its request or its messages, or else in its metadata."""
    inner = [one for one in (row.get("input"), _template_arguments(row)) if isinstance(one, dict)]
    if tools := tools_in([row, *inner, *messages], is_padded):
        return tools
    try:
        return tools_in([metadata_of(row)], is_padded and isinstance(row.get("metadata"), dict))
    except (DataError, ValueError):  # it may only list their names
        return ()


def _padding(row: Mapping[str, Any], prompts: list[Json]) -> tuple[bool, bool]:
    """Whether the row is known to have gone through Arrow, and whether its messages are.

    Only Arrow gives a user's message null `tool_calls`, or a tool a null property.
    """
    if any(message.get("tool_calls", ()) is None for message in prompts):
        return True, True
    is_padded = isinstance(row, PaddedRow)
    is_padded |= any(padding.has_padded_properties(row[key]) for key in tool_keys(row))
    return is_padded, is_padded and any(is_nested(row.get(key)) for key in _REPLY_COLUMNS)


def _without_padding(entry: Json, tools: Tools, is_padded: bool) -> Json:
    calls = []
    for call in entry["tool_calls"]:
        name = call["function"]["name"]
        schema = next((tool.get("parameters") for tool in tools if tool["name"] == name), None)
        arguments = call["function"]["arguments"]
        arguments = padding.arguments_without_padding(arguments, schema, is_padded)
        calls.append(call | {"function": {"name": name, "arguments": arguments}})
    return entry | {"tool_calls": calls}


def _with_images(images: list[Any], entries: list[Json]) -> list[Json]:
    """The messages with the images, one for each `<image>` or empty image part in a prompt."""
    slot = {"type": "image", "image": None}
    contents = dict[int, list[Any]]()
    for at, entry in enumerate(entries):
        content = entry["content"]
        if entry["role"] != "assistant" and isinstance(content, str):
            contents[at] = [*[slot] * content.count("<image>"), content.replace("<image>", "")]
        elif entry["role"] != "assistant" and isinstance(content, list):
            contents[at] = content
    slots = sum(parts.count(slot) for parts in contents.values())
    if slots != len(images):
        raise DataError(f"there are {len(images)} images for {slots} <image> tags")
    sources = map(image_source, images)
    for at, parts in contents.items():
        contents[at] = [slot | {"image": next(sources)} if p == slot else p for p in parts]
    return [e | {"content": contents[at]} if at in contents else e for at, e in enumerate(entries)]
