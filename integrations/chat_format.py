"""Messages in OpenAI's chat format, in which tool calls stand apart from the text."""

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

from envhub.agents.records.messages import Message, Parts, ToolCall, Tools
from envhub.agents.sampling.reply_parts import message_from_parts, parts_of, with_ids
from envhub.errors import ConfigError
from envhub.images import Image


def write_messages(messages: Sequence[Message], calls_at_end: bool = False) -> list[dict[str, Any]]:
    """Messages in OpenAI's format.

    A reply's tool calls are split from its text if results follow it. Those of a reply at the end
    are split only with `calls_at_end`.
    """
    written: list[dict[str, Any]] = []
    ids = (f"call{number:05}" for number in itertools.count())  # Mistral demands 9 characters
    unanswered = list[str]()
    for message, following in itertools.zip_longest(messages, messages[1:]):
        entry = {"role": message.role, "content": _content(message)}
        has_calls = following.role == "tool" if following else calls_at_end
        if message.role == "assistant" and (message.parts or has_calls):
            parts = with_ids(parts_of(message, () if has_calls else None), ids)
            entry = write_parts(parts)
            unanswered = [call.id for call in parts.calls]
        elif message.role == "tool" and (message.call_id or unanswered):
            entry["tool_call_id"] = message.call_id or unanswered.pop(0)
        written.append(entry)
    return written


def write_parts(parts: Parts) -> dict[str, Any]:
    """An assistant's message in OpenAI's format."""
    entry: dict[str, Any] = {"role": "assistant", "content": parts.text}
    if parts.reasoning:
        entry["reasoning_content"] = parts.reasoning
    if parts.calls:
        entry["content"] = parts.text or None
        entry["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in parts.calls
        ]
    return entry


def write_tools(tools: Tools) -> list[dict[str, Any]]:
    return [{"type": "function", "function": tool} for tool in tools]


def read_message(message: Mapping[str, Any]) -> Message:
    """A message from OpenAI's format. Images must be data URLs: nothing is fetched."""
    role: Any = message.get("role", "assistant")
    content = message.get("content") or ""
    pieces: Any = [{"type": "text", "text": content}] if isinstance(content, str) else content
    texts = []
    images = []
    for piece in pieces:
        part_type = piece.get("type", "text")
        if part_type == "image_url":
            images.append(Image.from_data_url(piece["image_url"]["url"]))
        elif part_type in ("text", "refusal"):
            texts.append(piece[part_type])
        elif role != "assistant":
            raise ConfigError(f"a message may hold text and image_url parts, not {part_type!r:.40}")
    if role != "assistant":
        role = "system" if role == "developer" else role
        call_id = message.get("tool_call_id") or ""
        return Message(role, "\n".join(texts), tuple(images), call_id=call_id)
    calls = tuple(map(_read_call, message.get("tool_calls") or ()))
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    reasoning = reasoning if isinstance(reasoning, str) else ""
    return message_from_parts(Parts("".join(texts), reasoning, calls))


def _read_call(call: Mapping[str, Any]) -> ToolCall:
    value = call["function"].get("arguments") or {}
    arguments = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return ToolCall(call.get("id") or "", call["function"]["name"], arguments)


def _content(message: Message) -> Any:
    if not message.images:
        return message.content
    parts = [{"type": "image_url", "image_url": {"url": i.data_url}} for i in message.images]
    return [*parts, {"type": "text", "text": message.content}] if message.content else parts
