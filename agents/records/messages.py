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
    """A reply with its reasoning and its calls apart from its text.

    Attributes:
        cut_off: Whether it ended inside its reasoning. It then has no text and no calls.
        malformed: Whether it has a broken call, or text after a call.
        reasoned: Whether it has a whole block of reasoning, which may be empty. By default,
            whether it has any `reasoning` and was not cut off.
    """

    text: str = ""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    cut_off: bool = False
    malformed: bool = False
    reasoned: bool | None = None

    def __post_init__(self) -> None:
        if self.reasoned is None:
            object.__setattr__(self, "reasoned", bool(self.reasoning) and not self.cut_off)


@dataclass(frozen=True, slots=True)
class Message:
    """One message of a chat.

    Attributes:
        role: Who speaks. A `tool` message answers one tool call.
        content: The whole text. An assistant's includes its reasoning and its calls.
        parts: An assistant's content in parts, if a sampler or a chat API has split it.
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
