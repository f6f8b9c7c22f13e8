"""A row as one chat, or as the two chats of a pair."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from envhub.agents.records.codec import Json
from envhub.agents.records.messages import Tools
from envhub.errors import DataError
from envhub.integrations.datasets.readers.dialects import columns, masks, padding, preferences
from envhub.integrations.datasets.readers.dialects.react import split_traces
from envhub.integrations.datasets.readers.dialects.tool_text import from_glaive, without_tool_text
from envhub.integrations.datasets.readers.dialects.tools import TOOL_KEYS, merged, tools_in
from envhub.integrations.datasets.readers.dialects.turns import (
    REASONING_KEYS,
    image_source,
    read_turns,
    reasoning_in,
    role_of,
)
from envhub.integrations.datasets.readers.dialects.values import given, is_nested, unpacked
from envhub.io.tables import PaddedRow
from envhub.tools.calls import load_json
from envhub.validation import parse

OPTIONS_KEY = "chat_template_kwargs"
"""The column with a row's options for the chat template."""

_SYSTEM_KEYS = ("system", "system_prompt", "system_message")
_UNSUPPORTED = ("video", "videos", "audio", "audios", "objects", "rejected_images")
_BETTER = re.compile("chosen|preferred")
_WORSE = re.compile("rejected|(?:non_|dis|un)preferred")
_REPLY_COLUMNS = (*columns.CHAT_KEYS, *columns.REPLY_KEYS, *preferences.CHOSEN_KEYS, "answers")
_SWITCHES = ("on", "off", "true", "false", "low", "medium", "high")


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
    options = {key: row[key] for key in given(row, ["reasoning_effort"])}
    for key in given(row, ["enable_thinking"]):
        options[key] = parse(bool, row[key], key)
    for key in given(row, [OPTIONS_KEY]):
        options |= parse(dict[str, Any], unpacked(row[key]) or {}, key)
    options.pop("untyped", None)  # the TRL export's mark, which only `datasets` is to see
    return {key: value for key, value in options.items() if value is not None}


def read_chat(row: Mapping[str, Any], is_exact: bool) -> Chat:
    """The chat in a row. If the row `is_exact`, it is a model's prompt, and is not altered."""
    messages = columns.messages_of(row)
    is_answered = bool(messages) and role_of(messages[-1]) == "assistant"
    for key in given(row, row):
        is_side = _WORSE.search(key) or (_BETTER.search(key) and not is_answered)
        if is_side and not isinstance(row[key], int | float):
            raise DataError(f"can't read {key!r}: a pair's columns are 'chosen' and 'rejected'")
    return _chat(row, _with_reasoning(messages, row), is_exact)


def read_pair(row: Mapping[str, Any], is_exact: bool) -> list[Chat]:
    """The chosen and the rejected chat in a row."""
    chats = []
    for name, messages in zip(("chosen_", "rejected_"), preferences.sides_of(row), strict=True):
        own = {key.removeprefix(name): row[key] for key in row if key.startswith(name)}
        chats.append(_chat(row, _with_reasoning(messages, own), is_exact))
    if given(row, REASONING_KEYS):
        chats[0].notes.append("A pair's reasoning column is ignored, as it belongs to neither side")
    return chats


def _chat(row: Mapping[str, Any], messages: list[Json], is_exact: bool) -> Chat:
    if keys := given(row, _UNSUPPORTED):
        raise DataError(f"{keys[0]!r} can't be used: a sample holds only text, images and calls")
    replies = [at for at, message in enumerate(messages) if role_of(message) == "assistant"]
    entries = read_turns(masks.with_row_masks(row, messages, replies))
    notes = []
    if any(masks.asks_for_loss(m) for m in messages if role_of(m) != "assistant"):
        notes.append("A mask asks for a loss on a prompt's message, but only replies are learned")
    for key in given(row, _SYSTEM_KEYS)[:1]:
        system = row[key].removeprefix("SYSTEM: ") if columns.is_glaive(row) else row[key]
        own = [entry["content"] for entry in entries if entry["role"] == "system"]
        if not own:
            entries.insert(0, {"role": "system", "content": system})
        elif system not in own:
            notes.append(f"A chat's own system message replaces the row's {key!r}")
    is_padded, has_padded_calls = _padding(row, messages)
    request = [row["input"]] if isinstance(row.get("input"), dict) else []
    offering = [message for message in messages if not message.keys().isdisjoint(TOOL_KEYS)]
    tools = tools_in([row, *request, *offering], is_padded) or _tools_in_metadata(row, is_padded)
    entries = [_without_padding(entry, tools, has_padded_calls) for entry in entries]
    if columns.is_glaive(row):
        entries, listed = from_glaive(entries)
        tools = merged(tools, listed)
    if not is_exact:
        entries, tools = without_tool_text(entries, tools)
        entries = [*split_traces(entries)]
    if images := row.get("images") or row.get("image"):
        entries = _with_images(images if isinstance(images, list) else [images], entries)
    return Chat(entries, tools, notes)


def _with_reasoning(messages: list[Json], fields: Mapping[str, Any]) -> list[Json]:
    """The messages, with a column's reasoning in the last reply, unless a reply has it already."""
    reasoning = reasoning_in(fields).strip()
    if reasoning.lower() in ("", *_SWITCHES):
        return messages
    replies = [message for message in messages if role_of(message) == "assistant"]
    entries = read_turns(replies)
    if not entries or entries[-1]["reasoning_content"] or reasoning in str(entries[-1]["content"]):
        return messages
    return [m | {"reasoning_content": reasoning} if m is replies[-1] else m for m in messages]


def _tools_in_metadata(row: Mapping[str, Any], is_padded: bool) -> Tools:
    """The tools in a row's metadata, unless that only lists their names."""
    try:
        return tools_in([metadata_of(row)], is_padded and isinstance(row.get("metadata"), dict))
    except (DataError, ValueError):
        return ()


def _padding(row: Mapping[str, Any], messages: list[Json]) -> tuple[bool, bool]:
    """Whether the row is known to have gone through Arrow, and whether its messages are.

    Only Arrow gives a user's message null `tool_calls`, or a tool a null property.
    """
    if any(m.get("tool_calls", ()) is None for m in messages if role_of(m) != "assistant"):
        return True, True
    is_padded = isinstance(row, PaddedRow)
    is_padded |= any(padding.has_padded_properties(row[key]) for key in given(row, TOOL_KEYS))
    return is_padded, is_padded and any(is_nested(row.get(key)) for key in _REPLY_COLUMNS)


def _without_padding(entry: Json, tools: Tools, is_padded: bool) -> Json:
    calls = []
    for call in entry.get("tool_calls", ()):
        name = call["function"]["name"]
        schema = next((tool.get("parameters") for tool in tools if tool["name"] == name), None)
        arguments = call["function"]["arguments"]
        arguments = padding.arguments_without_padding(arguments, schema, is_padded)
        calls.append(call | {"function": {"name": name, "arguments": arguments}})
    return entry | {"tool_calls": calls} if calls else entry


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
