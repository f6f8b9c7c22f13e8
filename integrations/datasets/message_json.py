"""Messages as a dataset holds them: in OpenAI's form, or as one text. Both read back exactly."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from envhub.agents import Message
from envhub.agents.records.codec import Json
from envhub.agents.records.messages import Parts
from envhub.agents.sampling.reply_parts import parts_of, with_ids
from envhub.errors import DataError
from envhub.images import Image
from envhub.integrations.chat_format import read_message, write_messages
from envhub.integrations.datasets.images import ImageLoader
from envhub.integrations.datasets.recordings import fingerprint
from envhub.validation import parse

Locate = Callable[[Image], str]
"""Returns an image's data URL, or its path."""

ROLES = ("system", "user", "assistant", "tool")

_BESIDE_TEXT = ("tool_calls", "tool_call_id", "reasoning_content", "reasoning", "raw_content")
_MARKER = re.compile(r"<image_(path|base64)>([^<]*)</image_\1>")
_LOOKALIKE = re.compile(r"<(\u200b*image_(?:path|base64)>)")
_ESCAPED = re.compile(r"<\u200b(\u200b*image_(?:path|base64)>)")
# OpenAI's form needs an id for each call. These stand in, and are removed when a row is read.
_ID_FOR_TEXT = re.compile(r"call\d{5}")  # from `write_messages`, for a call in a message's text
_ID_FOR_PARTS = re.compile(r"tool\d{5}")


def to_entries(messages: Sequence[Message], has_tools: bool, locate: Locate) -> list[Json]:
    """Messages in OpenAI's form. `raw_content` keeps a reply that its parts can't reproduce."""
    ids = (f"tool{number:05}" for number in itertools.count())
    bare = [replace(message, images=()) if message.images else message for message in messages]
    bare = [replace(m, parts=with_ids(p, ids)) if (p := _needed_parts(m)) else m for m in bare]
    entries = write_messages(bare, calls_at_end=has_tools)
    for message, entry in zip(messages, entries, strict=True):
        text = entry["content"]
        if text != message.content and read_message(entry).content != message.content:
            entry["raw_content"] = message.content
        parts = [_image_part(locate(image)) for image in message.images]
        if text or not (parts or "tool_calls" in entry):
            parts.append({"type": "text", "text": _escaped(text or "")})
        entry["content"] = parts
    return entries


def from_entry(entry: Mapping[str, Any], loader: ImageLoader) -> Message:
    """A message from OpenAI's form. This undoes `to_entries`."""
    role: Any = "system" if entry["role"] == "developer" else entry["role"]
    if role not in ROLES:
        raise DataError(f"a message's role is one of {', '.join(ROLES)}, not {role!r:.40}")
    if _is_plain_text(entry):
        return Message(role, entry["content"])
    texts, images = _contents(entry.get("content") or "", loader)
    if role != "assistant":
        call_id = entry.get("tool_call_id") or ""
        call_id = "" if _ID_FOR_TEXT.fullmatch(call_id) else _own_id(call_id)
        return Message(role, "\n".join(texts), images, call_id=call_id)
    message = read_message({**entry, "content": "".join(texts)})
    text = str(entry.get("raw_content") or message.content)
    parts = parts_of(message)
    is_plain = not (parts.calls or parts.reasoning)
    if is_plain or any(_ID_FOR_TEXT.fullmatch(call.id) for call in parts.calls):
        return Message(role, text)
    parts = replace(parts, calls=tuple(replace(call, id=_own_id(call.id)) for call in parts.calls))
    return Message(role, text, parts=_needed_parts(Message(role, text, parts=parts)))


def parts_beside_text(messages: Sequence[Message]) -> list[Json]:
    """The parts and call ids that the messages' texts lack, each with a hash of its text."""
    listed = []
    for at, message in enumerate(messages):
        parts = _needed_parts(message)
        if parts or message.call_id:
            fields = {"call_id": message.call_id, "reply": asdict(parts) if parts else None}
            listed.append({"of": fingerprint(at, message.content), **fields})
    return listed


def with_parts(messages: Sequence[Message], listed: Sequence[Json]) -> list[Message]:
    """The messages with what `parts_beside_text` listed. One whose text was edited gets nothing."""
    by_hash = {item["of"]: item for item in listed}
    joined = []
    for at, message in enumerate(messages):
        if by_hash and (item := by_hash.get(fingerprint(at, message.content))):
            parts = parse(Parts | None, item["reply"], "metadata.parts")
            message = replace(message, parts=parts, call_id=item["call_id"])
        joined.append(message)
    return joined


def to_text(messages: Sequence[Message], locate: Locate) -> tuple[str, Json]:
    """The messages as one text, and the metadata with which `from_text` splits it again."""
    roles = [message.role for message in messages]
    bodies = [
        "".join(f"{_marker(locate(image))}\n" for image in message.images)
        + _escaped(message.content)
        for message in messages
    ]
    text = "".join(lead + body for lead, body in zip(_leads(roles), bodies, strict=True))
    return text, {"roles": roles, "lengths": [len(body) for body in bodies]}


def from_text(text: str, metadata: Mapping[str, Any], loader: ImageLoader) -> tuple[Message, ...]:
    """The messages in a text. This undoes `to_text`.

    If the metadata does not fit the text, what precedes the first image is the system prompt.
    """
    if parts := _split(text, metadata.get("roles") or (), metadata.get("lengths") or ()):
        return tuple(_message(role, body, loader) for role, body in parts)
    marker = _MARKER.search(text)
    start = marker.start() if marker else 0
    system = [_message("system", text[:start].strip(), loader)] if text[:start].strip() else []
    return (*system, _message("user", text[start:], loader))


def has_image_marker(text: str) -> bool:
    """Whether a text holds an image, as `to_text` writes one."""
    return bool(_MARKER.search(text))


def _is_plain_text(entry: Mapping[str, Any]) -> bool:
    """Whether a message is only a text without an image's marker, as most messages are."""
    text = entry.get("content")
    return isinstance(text, str) and "image_" not in text and not any(map(entry.get, _BESIDE_TEXT))


def _needed_parts(message: Message) -> Parts | None:
    """A reply's parts, unless its text says the same. Text alone does not make a call a call."""
    parts = message.parts
    if parts is None or not (parts.calls or parts.reasoning):
        return None
    if parts.calls:
        return None if parts.malformed else parts
    spelled = parts_of(replace(message, parts=None))
    is_same = (spelled.text, spelled.reasoning) == (parts.text.strip(), parts.reasoning.strip())
    return None if is_same else parts


def _own_id(call_id: str) -> str:
    return "" if _ID_FOR_PARTS.fullmatch(call_id) else call_id


def _contents(content: Any, loader: ImageLoader) -> tuple[list[str], tuple[Image, ...]]:
    if not isinstance(content, str | list):
        raise DataError(f"a message's content is text or a list of parts, not {content!r:.40}")
    texts = list[str]()
    images = tuple[Image, ...]()
    for item in [content] if isinstance(content, str) else content:
        part = {"text": item} if isinstance(item, str) else item
        part_type = part.get("type") or "text"
        value = part.get(part_type)
        if part_type in ("image_url", "image") and value:
            images += loader.load(value["url"] if isinstance(value, dict) else value)
        elif part_type not in ("text", "refusal") or not isinstance(value, str):
            raise DataError(f"a message may hold text and image_url parts, not {part!r:.60}")
        elif marker := _MARKER.fullmatch(value.strip()):
            images += _load(marker, loader)
        else:
            texts.append(_unescaped(value))
    return texts, images


def _leads(roles: Sequence[str]) -> list[str]:
    """The text before each message. From the first reply on, it names the speaker."""
    first = roles.index("assistant") if "assistant" in roles else len(roles)
    labels = [f"{role.title()}: " if n >= first else "" for n, role in enumerate(roles)]
    return labels[:1] + [f"\n\n{label}" for label in labels[1:]]


def _split(text: str, roles: Sequence[str], lengths: Sequence[int]) -> list[tuple[str, str]]:
    if len(roles) != len(lengths) or not set(roles) <= set(ROLES):
        return []
    parts = []
    end = 0
    for role, lead, length in zip(roles, _leads(roles), lengths, strict=True):
        if not text.startswith(lead, end):
            return []
        start = end + len(lead)
        end = start + length
        parts.append((role, text[start:end]))
    return parts if end == len(text) else []


def _message(role: Any, body: str, loader: ImageLoader) -> Message:
    images = tuple(i for marker in _MARKER.finditer(body) for i in _load(marker, loader))
    return Message(role, _unescaped(re.sub(_MARKER.pattern + "\n?", "", body)), images)


def _load(marker: re.Match[str], loader: ImageLoader) -> tuple[Image, ...]:
    is_bare = marker[1] == "base64" and not marker[2].startswith("data:")
    return loader.load(f"data:image/unknown;base64,{marker[2]}" if is_bare else marker[2])


def _image_part(place: str) -> Json:
    if place.startswith("data:"):
        return {"type": "image_url", "image_url": {"url": place}}
    return {"type": "text", "text": _marker(place)}


def _marker(place: str) -> str:
    if place.startswith("data:"):
        return f"<image_base64>{place.partition(',')[2]}</image_base64>"
    return f"<image_path>{place}</image_path>"


def _escaped(text: str) -> str:
    """The text with image markers disarmed, so that a page can't put a file into a prompt."""
    return _LOOKALIKE.sub("<\u200b\\1", text) if "image_" in text else text


def _unescaped(text: str) -> str:
    return _ESCAPED.sub(r"<\1", text) if "\u200b" in text else text
