"""The one protocol through which agents reach a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self, TypeVar, cast

from envhub.agents.records.episodes import FinishReason, Task, Turn
from envhub.agents.records.messages import Message
from envhub.agents.records.model_calls import ChatRecord, Constraint, TokenRecord, Usage
from envhub.errors import EnvHubError, check_count, check_range

TEMPERATURE = 1.0
MAX_TOKENS = 256

_Number = TypeVar("_Number", int, float)


class _Default(NamedTuple):
    value: float


def or_default(chosen: _Number | None, default: _Number) -> _Number:
    """A `Request`'s setting: the user's choice, or else a default that only local models use."""
    return cast(_Number, _Default(default)) if chosen is None else chosen


def check_sampling(max_tokens: int | None, temperature: float | None, owner: str = "") -> None:
    """Raise unless each setting is None or a number that a sampler takes."""
    if max_tokens is not None:
        check_count(f"{owner}max_tokens", max_tokens)
    if temperature is not None:
        check_range(f"{owner}temperature", temperature)


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """What to sample.

    `max_tokens` and `temperature` always read as numbers. If either is left out or None, it gets
    its default, and is not in `chosen`.

    Attributes:
        tools: Function definitions, each with `name`, `description` and `parameters`.
        temperature: 0 takes the likeliest token.
        seed: Fixes the reply, whatever else is being sampled at the time.
        earlier: The previous turn's tokens. Where `messages` extend that turn, they are reused.
        task: Requests of one task share a prefix, so a sampler keeps them near one cache.
        role: Which agent asks. It chooses the adapter of a model that has one for each.
        stop: A reply ends with the token that completes one of these texts.
        on_text: Told the reply so far as it grows, by a sampler that can.
        defaults: Each setting that nobody chose, with the value that stands in for it.
    """

    messages: tuple[Message, ...]
    tools: tuple[Mapping[str, Any], ...] = ()
    max_tokens: int = or_default(None, MAX_TOKENS)
    max_prompt_tokens: int | None = None
    temperature: float = or_default(None, TEMPERATURE)
    constraint: Constraint | None = None
    seed: int = 0
    earlier: TokenRecord | None = None
    task: Task | None = None
    role: str = ""
    stop: tuple[str, ...] = ()
    on_text: Callable[[str], None] | None = field(default=None, compare=False)
    defaults: frozenset[tuple[str, float]] = field(default=frozenset(), compare=False, repr=False)

    def __post_init__(self) -> None:
        for name, usual in (("max_tokens", MAX_TOKENS), ("temperature", TEMPERATURE)):
            given = or_default(getattr(self, name), usual)
            if isinstance(given, _Default):
                object.__setattr__(self, name, given.value)
                object.__setattr__(self, "defaults", self.defaults | {(name, given.value)})

    @property
    def chosen(self) -> dict[str, float]:
        """Those of `max_tokens` and `temperature` that are no defaults."""
        settings = {"max_tokens": self.max_tokens, "temperature": self.temperature}
        return dict(pair for pair in settings.items() if pair not in self.defaults)

    def with_sampling(self, **settings: Any) -> Self:
        """A copy with another `max_tokens` or `temperature`. Its constraint gets that limit too."""
        kept = frozenset(pair for pair in self.defaults if pair[0] not in settings)
        copy = replace(self, defaults=kept, **settings)
        if copy.constraint is None:
            return copy
        return replace(copy, constraint=replace(copy.constraint, max_tokens=copy.max_tokens))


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
    earlier = turns[-1].chat if turns else None
    said = Message("assistant", reply.text)
    return ChatRecord.of(earlier, request.messages, request.tools, said, reply.usage)


def after_reasoning(reply: str) -> str:
    """What a reply says once any `</think>` has closed."""
    return reply.rpartition("</think>")[2].strip()


class PromptTooLong(EnvHubError):
    """The prompt is over the request's limit, or leaves the model no room for a reply."""


class Sampler(Protocol):
    async def sample(self, request: Request) -> Reply:
        """Answer one request. Many calls may be waiting at once.

        Raises `PromptTooLong`; `Failure` if a content filter withholds the reply; `Fault` if
        trying again may help; and `ModelError` if no request can succeed.
        """
