"""Chat messages and their parts."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from envhub.images import Image

Tools = Sequence[Mapping[str, Any]]
"""Function definitions, each with `name`, `description` and `parameters`."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    """One call of a tool. Its `arguments` are JSON text, which may be malformed."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Parts:
    """A reply as chat APIs pass it, with its reasoning and its calls apart from its text."""

    text: str = ""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()


@dataclass(frozen=True, slots=True)
class Message:
    """One message of a chat.

    Attributes:
        role: Who speaks. A `tool` message answers one tool call.
        content: The whole text. An assistant's includes its reasoning and its calls.
        parts: An assistant's content in parts, if it passed through a chat API.
        call_id: The id of the call that a `tool` message answers.
        failed: Whether that call failed.
    """

    role: Literal["system", "user", "assistant", "tool"]
    content: str
    images: tuple[Image, ...] = ()
    parts: Parts | None = None
    call_id: str = ""
    failed: bool = False


def digest(messages: Iterable[Message]) -> str:
    """A hash of the messages' roles, texts and images. The ids of calls don't count."""
    contents = [(m.role, m.content, [image.digest for image in m.images]) for m in messages]
    return hashlib.blake2b(ascii(contents).encode(), digest_size=8).hexdigest()
