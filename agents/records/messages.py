"""What a chat with a model is made of."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from envhub.images import Image

Tools = Sequence[Mapping[str, Any]]
"""Function definitions, each with `name`, `description` and `parameters`."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    """`arguments` is JSON text, which a model may have got wrong."""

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
    """An assistant's reasoning and calls are in its `content`. A `tool` message answers each call.

    Attributes:
        parts: An assistant's content taken apart, where it passed through a chat API.
        call_id: The call among those that a `tool` message answers, and `failed` whether it did.
    """

    role: Literal["system", "user", "assistant", "tool"]
    content: str
    images: tuple[Image, ...] = ()
    parts: Parts | None = None
    call_id: str = ""
    failed: bool = False


def digest(messages: Iterable[Message]) -> str:
    """A hash of what the messages say and show. The ids of calls don't count."""
    said = [(m.role, m.content, [image.digest for image in m.images]) for m in messages]
    return hashlib.blake2b(ascii(said).encode(), digest_size=8).hexdigest()
