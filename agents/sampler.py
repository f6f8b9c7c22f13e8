"""The one protocol through which agents reach a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from envhub.agents.messages import Message
from envhub.agents.model_calls import ChatRecord, Constraint, TokenRecord, Usage
from envhub.agents.records import FinishReason, Task, Turn
from envhub.errors import EnvHubError

TEMPERATURE = 1.0
MAX_TOKENS = 256


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """What to sample.

    Attributes:
        tools: Function definitions, each with `name`, `description` and `parameters`.
        temperature: 0 takes the likeliest token.
        seed: Fixes the reply, whatever else is being sampled at the time.
        earlier: The previous turn's tokens. Where `messages` extend that turn, they are reused.
        task: Requests of one task share a prefix, so a sampler keeps them near one cache.
        role: Which agent asks. It chooses the adapter of a model that has one for each.
        stop: A reply ends with the token that completes one of these texts.
        on_text: Told the reply so far as it grows, by a sampler that can.
    """

    messages: tuple[Message, ...]
    tools: tuple[Mapping[str, Any], ...] = ()
    max_tokens: int = 256
    max_prompt_tokens: int | None = None
    temperature: float = 1.0
    constraint: Constraint | None = None
    seed: int = 0
    earlier: TokenRecord | None = None
    task: Task | None = None
    role: str = ""
    stop: tuple[str, ...] = ()
    on_text: Callable[[str], None] | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Reply:
    """What was sampled. `tokens` is None where the backend does not expose them, and may
    then have counted them in `usage`."""

    text: str
    finish_reason: FinishReason = "stop"
    tokens: TokenRecord | None = None
    usage: Usage | None = None


def chat_of(request: Request, reply: Reply, turns: Sequence[Turn]) -> ChatRecord:
    """The record of a call that follows `turns`."""
    earlier, said = turns[-1].chat if turns else None, Message("assistant", reply.text)
    return ChatRecord.of(earlier, request.messages, request.tools, said, reply.usage)


def after_reasoning(reply: str) -> str:
    """What a reply says once any `</think>` has closed."""
    return reply.rpartition("</think>")[2].strip()


class PromptTooLong(EnvHubError):
    """The prompt is over the request's limit, or leaves the model no room for a reply."""


class Sampler(Protocol):
    async def sample(self, request: Request) -> Reply:
        """Answer one request. Many calls may be waiting at once.

        Raises `PromptTooLong`; `Fault` if trying again may help; `ModelError` if it won't.
        """
