"""Messages as a data set holds them: in OpenAI's form, or as one text. Both read back exactly."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from envhub.agents.records.codec import Json
from envhub.agents.records.messages import Message
from envhub.errors import DataError
from envhub.images import Image
from envhub.integrations.chat_format import read_message, write_messages
from envhub.integrations.datasets.images import Pictures

Locate = Callable[[Image], str]
"""Gives a picture's data URL, or its path."""

ROLES = ("system", "user", "assistant", "tool")

_MARKER = re.compile(r"<image_(path|base64)>([^<]*)</image_\1>")
_LOOKALIKE = re.compile(r"<(\u200b*image_(?:path|base64)>)")
_ESCAPED = re.compile(r"<\u200b(\u200b*image_(?:path|base64)>)")
_MADE_UP_ID = re.compile(r"call\d{5}")


def to_entries(messages: Sequence[Message], has_tools: bool, locate: Locate) -> list[Json]:
    """Where taking a reply's calls apart would alter its text, that is kept in `raw_content`."""
    bare = [replace(message, images=()) if message.images else message for message in messages]
    entries = write_messages(bare, calls_at_end=has_tools)
    for message, entry in zip(messages, entries, strict=True):
        text = entry["content"]
        if text != message.content and read_message(entry).content != message.content:
            entry["raw_content"] = message.content
        entry["content"] = parts = [_picture_part(locate(image)) for image in message.images]
        if text or not (parts or "tool_calls" in entry):
            parts.append({"type": "text", "text": _escaped(text or "")})
    return entries


def from_entry(entry: Mapping[str, Any], pictures: Pictures) -> Message:
    role: Any = "system" if entry["role"] == "developer" else entry["role"]
    if role not in ROLES:
        raise DataError(f"a message's role is one of {', '.join(ROLES)}, not {role!r:.40}")
    texts, images = _contents(entry.get("content") or "", pictures)
    if role != "assistant":
        call_id = entry.get("tool_call_id") or ""
        call_id = "" if _MADE_UP_ID.fullmatch(call_id) else call_id
        return Message(role, "\n".join(texts), images, call_id=call_id)
    message = read_message({**entry, "content": "".join(texts)})
    calls = message.parts.calls if message.parts else ()
    has_own_ids = not all(_MADE_UP_ID.fullmatch(call.id or "call00000") for call in calls)
    text = str(entry.get("raw_content") or message.content)
    return Message(role, text, parts=message.parts if has_own_ids else None)


def to_text(messages: Sequence[Message], locate: Locate) -> tuple[str, Json]:
    """The messages as one text, and the metadata with which `from_text` parts them again."""
    roles = [message.role for message in messages]
    bodies = [
        "".join(f"{_marker(locate(image))}\n" for image in message.images)
        + _escaped(message.content)
        for message in messages
    ]
    text = "".join(lead + body for lead, body in zip(_leads(roles), bodies, strict=True))
    return text, {"roles": roles, "lengths": [*map(len, bodies)]}


def from_text(text: str, metadata: Mapping[str, Any], pictures: Pictures) -> tuple[Message, ...]:
    """Without metadata that fits the text, what precedes a first picture is the system's."""
    if parted := _parted(text, metadata.get("roles") or (), metadata.get("lengths") or ()):
        return tuple(_message(role, body, pictures) for role, body in parted)
    marker = _MARKER.search(text)
    start = marker.start() if marker else 0
    system = [_message("system", text[:start].strip(), pictures)] if text[:start].strip() else []
    return (*system, _message("user", text[start:], pictures))


def _contents(content: Any, pictures: Pictures) -> tuple[list[str], tuple[Image, ...]]:
    if not isinstance(content, str | list):
        raise DataError(f"a message's content is text or a list of parts, not {content!r:.40}")
    texts = list[str]()
    images = tuple[Image, ...]()
    for given in [content] if isinstance(content, str) else content:
        part = {"text": given} if isinstance(given, str) else given
        kind = part.get("type") or "text"
        if kind in ("image_url", "image") and (source := part.get(kind)):
            images += pictures.load(source["url"] if isinstance(source, dict) else source)
        elif kind not in ("text", "refusal") or not isinstance(part.get(kind), str):
            raise DataError(f"a message may hold text and image_url parts, not {part!r:.60}")
        elif marker := _MARKER.fullmatch(part[kind].strip()):
            images += _load(marker, pictures)
        else:
            texts.append(_unescaped(part[kind]))
    return texts, images


def _leads(roles: Sequence[str]) -> list[str]:
    """What stands before each message. From the first reply on, it names the speaker."""
    first = roles.index("assistant") if "assistant" in roles else len(roles)
    return ["\n\n" * (n > 0) + f"{role.title()}: " * (n >= first) for n, role in enumerate(roles)]


def _parted(text: str, roles: Sequence[str], lengths: Sequence[int]) -> list[tuple[str, str]]:
    if len(roles) != len(lengths) or not set(roles) <= set(ROLES):
        return []
    parted = []
    end = 0
    for role, lead, length in zip(roles, _leads(roles), lengths, strict=True):
        if not text.startswith(lead, end):
            return []
        start = end + len(lead)
        end = end + len(lead) + length
        parted.append((role, text[start:end]))
    return parted if end == len(text) else []


def _message(role: Any, body: str, pictures: Pictures) -> Message:
    images = tuple(i for marker in _MARKER.finditer(body) for i in _load(marker, pictures))
    return Message(role, _unescaped(re.sub(_MARKER.pattern + "\n?", "", body)), images)


def _load(marker: re.Match[str], pictures: Pictures) -> tuple[Image, ...]:
    is_bare = marker[1] == "base64" and not marker[2].startswith("data:")
    return pictures.load("data:image/unknown;base64," * is_bare + marker[2])


def _picture_part(place: str) -> Json:
    if place.startswith("data:"):
        return {"type": "image_url", "image_url": {"url": place}}
    return {"type": "text", "text": _marker(place)}


def _marker(place: str) -> str:
    if place.startswith("data:"):
        return f"<image_base64>{place.partition(',')[2]}</image_base64>"
    return f"<image_path>{place}</image_path>"


def _escaped(text: str) -> str:
    """So that a page which shows a marker can't put a file into a prompt."""
    return _LOOKALIKE.sub("<\u200b\\1", text) if "image_" in text else text


def _unescaped(text: str) -> str:
    return _ESCAPED.sub(r"<\1", text) if "\u200b" in text else text
