"""ShareGPT and ReAct conversations as OpenAI's messages."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from envhub.agents.records.codec import Json
from envhub.agents.records.messages import Tools
from envhub.errors import DataError
from envhub.validation import parse

CHAT_KEYS = ("messages", "conversations", "conversation")
"""The names under which a row may have its messages."""

_ROLES = {"human": "user", "observation": "tool", "function": "tool", "ipython": "tool"}
_ROLES |= dict.fromkeys(("gpt", "chatgpt", "model", "bot", "function_call"), "assistant")
_OBSERVATION = re.compile(
    r"^(Observation(?: \d+)?:.*?)(?=^(?:Thought|Action|Final Answer)(?: \d+)?:|\Z)", re.M | re.S
)
_ACTION = re.compile(r"^Action(?: \d+)?:", re.M)


def entries_of(row: Mapping[str, Any], is_exact: bool) -> list[Json]:
    """A row's messages in OpenAI's form.

    Unless the row holds a model's exact prompt, two things become user messages: a tool result
    that follows no call, and a ReAct observation inside a reply.
    """
    messages = next(row[name] for name in CHAT_KEYS if row.get(name) is not None)
    entries = [_entry(message) for message in objects_in(messages, "messages")]
    if row.get("system") and not any(entry["role"] == "system" for entry in entries):
        entries.insert(0, {"role": "system", "content": row["system"]})
    if images := row.get("images") or row.get("image"):
        _insert_images(images if isinstance(images, list) else [images], entries)
    if is_exact:
        return entries
    for before, entry in zip([{}, *entries], entries, strict=False):
        answers_call = before.get("tool_calls") or before.get("role") == "tool"
        if entry["role"] == "tool" and not (answers_call or "<tool_call>" in str(before)):
            entry["role"] = "user"
    return [part for entry in entries for part in _split_react(entry)]


def tools_of(value: Any) -> Tools:
    """The function schemas in a row's `tools`."""
    return tuple(tool.get("function") or tool for tool in objects_in(value or [], "tools"))


def objects_in(value: Any, name: str) -> list[Json]:
    """A list of JSON objects, which may be given as text. An error calls it `name`."""
    return list(parse(list[dict[Any, Any]], _unpacked(value), name))


def is_target(entry: Mapping[str, Any]) -> bool:
    """Whether a message is a reply to train on, and not only history."""
    return entry["role"] == "assistant" and 0 not in (entry.get("weight"), entry.get("loss"))


def _unpacked(value: Any) -> Any:
    """The value, parsed if it is JSON text, as a nested value in a table often is."""
    return json.loads(value) if isinstance(value, str) else value


def _entry(message: Json) -> Json:
    speaker = message.get("role") or message.get("from")
    if not speaker:
        raise DataError(f"a message needs a 'role' or a 'from': {message!r:.60}")
    if not message.keys() & {"content", "value", "tool_calls", "function_call"}:
        raise DataError(f"a message needs a 'content' or a 'value': {message!r:.60}")
    speaker = str(speaker).strip().lower()
    content = message.get("value", message.get("content"))
    entry = message | {"role": _ROLES.get(speaker, speaker), "content": content}
    calls = _unpacked(content) if speaker == "function_call" else message.get("function_call")
    if calls:
        listed = calls if isinstance(calls, list) else [calls]
        entry["tool_calls"] = [{"function": call} for call in listed]
        entry["content"] = "" if speaker == "function_call" else content
    return entry


def _insert_images(images: list[Any], entries: list[Json]) -> None:
    """Put the images into the messages, one for each `<image>` in a prompt."""
    shown = [e for e in entries if e["role"] != "assistant" and isinstance(e["content"], str)]
    tags = sum(entry["content"].count("<image>") for entry in shown)
    if tags != len(images):
        raise DataError(f"there are {len(images)} images for {tags} <image> tags")
    sources = ((i.get("bytes") or i["path"]) if isinstance(i, dict) else i for i in images)
    for entry in shown:
        pieces = entry["content"].split("<image>")
        parts = [{"type": "image", "image": next(sources)} for _ in pieces[1:]]
        entry["content"] = [*parts, "".join(pieces)]


def _split_react(entry: Json) -> Iterator[Json]:
    """A reply split at its observations, since the loss must not fall on those."""
    text = entry["content"]
    is_text = entry["role"] == "assistant" and isinstance(text, str) and not entry.get("tool_calls")
    pieces = _OBSERVATION.split(text) if is_text else []
    if len(pieces) < 2 or not _ACTION.search(pieces[0]):
        yield entry
        return
    for number, piece in enumerate(map(str.strip, pieces)):
        if piece:
            yield {"role": "user", "content": piece} if number % 2 else entry | {"content": piece}
