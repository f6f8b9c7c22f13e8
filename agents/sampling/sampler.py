"""The one protocol through which agents reach a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self, TypeVar, cast

from envhub.agents.records.episodes import FinishReason, Task, Turn
from envhub.agents.records.messages import Message, Parts
from envhub.agents.records.model_calls import ChatRecord, Constraint, TokenRecord, Usage
from envhub.agents.sampling.markup import PLAIN
from envhub.agents.sampling.reply_parts import parts_of
from envhub.errors import EnvHubError
from envhub.validation import NonNegativeFloat, PositiveInt, validated

TEMPERATURE = 1.0
MAX_TOKENS = 256
TEST_PROMPT = (Message("user", "Reply with the word OK."),)
"""A prompt that any model answers, by which an endpoint is tried."""

_Number = TypeVar("_Number", int, float)


class _Default(NamedTuple):
    value: float


def or_default(chosen: _Number | None, default: _Number) -> _Number:
    """A `Request`'s setting: the user's choice, or else a default that only local models use."""
    return cast(_Number, _Default(default)) if chosen is None else chosen


@validated
def check_sampling(max_tokens: PositiveInt | None, temperature: NonNegativeFloat | None) -> None:
    """Raise a `ConfigError` unless each setting is None or a number that a sampler takes."""


class Truncation(NamedTuple):
    """Which of the most likely tokens may be drawn. The limits apply in this order.

    Attributes:
        top_k: At most this many, or with 0 any number.
        top_p: The fewest that have this share of the probability.
        min_p: Those that are at least this likely, relative to the most likely.
    """

    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """A prompt, and the settings with which to sample a reply to it.

    `max_tokens` and `temperature` always read as numbers. If either is left out or None, it gets
    its default, and is not in `chosen`.

    Attributes:
        messages: The prompt.
        tools: Function definitions, each with `name`, `description` and `parameters`.
        max_prompt_tokens: A longer prompt raises `PromptTooLong`.
        temperature: 0 takes the most likely token.
        constraint: The replies to which sampling is limited.
        json_schema: The schema of the reply's text, which is then JSON. In its place the reply may
            call one of the `tools`, under the `constraint` if there is one.
        must_call: The reply is one call of one of the `tools`. If the model writes arguments as
            JSON, they fit the tool's schema.
        truncation: Leaves out unlikely tokens. The log-probs don't show it, so it is not for a
            reply that is trained on.
        parallel_calls: If false, a conversation keeps only the first of a reply's calls.
        api_settings: Fields of OpenAI's chat request, for a sampler that `takes_api_settings`.
        seed: Fixes the reply, whatever else is being sampled at the time.
        earlier: The previous turn's tokens. They are reused if `messages` extend that turn.
        task: Requests of one task share a prefix, so a sampler keeps them near one cache.
        role: The agent that asks. It selects the adapter, if each role has one.
        stop: A reply ends with the token that completes one of these texts.
        chat_template_kwargs: Options of the model's chat template, such as `enable_thinking`.
        reasoning_effort: Such as `none` or `high`. It sets the template's options for reasoning,
            if it has any, and `chat_template_kwargs` does not.
        on_text: Called with the reply so far as it grows, if the sampler can stream.
        defaults: Each setting that the user did not choose, with its default value.
    """

    messages: tuple[Message, ...]
    tools: tuple[Mapping[str, Any], ...] = ()
    max_tokens: int = or_default(None, MAX_TOKENS)
    max_prompt_tokens: int | None = None
    temperature: float = or_default(None, TEMPERATURE)
    constraint: Constraint | None = None
    json_schema: Mapping[str, Any] | None = field(default=None, hash=False)
    must_call: bool = False
    truncation: Truncation | None = None
    parallel_calls: bool = True
    api_settings: Mapping[str, Any] = field(default_factory=dict, hash=False)
    seed: int = 0
    earlier: TokenRecord | None = None
    task: Task | None = None
    role: str = ""
    stop: tuple[str, ...] = ()
    chat_template_kwargs: Mapping[str, Any] | None = field(default=None, hash=False)
    reasoning_effort: str | None = None
    on_text: Callable[[str], None] | None = field(default=None, compare=False)
    defaults: frozenset[tuple[str, float]] = field(default=frozenset(), compare=False, repr=False)

    def __post_init__(self) -> None:
        for name, default in (("max_tokens", MAX_TOKENS), ("temperature", TEMPERATURE)):
            setting = or_default(getattr(self, name), default)
            if isinstance(setting, _Default):
                object.__setattr__(self, name, setting.value)
                object.__setattr__(self, "defaults", self.defaults | {(name, setting.value)})

    @property
    def chosen(self) -> dict[str, float]:
        """`max_tokens` and `temperature`, as far as the user chose them."""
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
    """A sampler's answer to a `Request`.

    Attributes:
        text: The whole reply. Any reasoning is in `<think>` tags, even if the prompt opened them.
        finish_reason: `length` if the token limit cut the text off, and otherwise `stop`.
        tokens: The exact tokens, or None if the backend does not expose them.
        usage: The token counts, if the backend reports them in place of the tokens.
        parts: The reply's parts, if the sampler has split it. Otherwise they are read from `text`.
            A copy with another `text` drops them.
    """

    text: str
    finish_reason: FinishReason = "stop"
    tokens: TokenRecord | None = None
    usage: Usage | None = None
    parts: Parts | None = None
    _split: tuple[str, Parts | None] = field(
        default=("", None), compare=False, repr=False, kw_only=True
    )

    def __post_init__(self) -> None:
        text, parts = self._split  # of the reply that this is a copy of
        if self.parts is parts and self.text != text:
            object.__setattr__(self, "parts", None)
        object.__setattr__(self, "_split", (self.text, self.parts))

    @property
    def message(self) -> Message:
        """The reply as an assistant message."""
        if self.parts is None and self.finish_reason == "length":
            split = PLAIN.split(self.text, is_cut=True)
            if split != PLAIN.split(self.text):  # its reasoning began after some text
                return Message("assistant", self.text, parts=split.as_parts(None))
        return Message("assistant", self.text, parts=self.parts)

    @property
    def answer(self) -> str:
        """Its text without the reasoning. It is empty if the reply ended inside its reasoning."""
        return parts_of(self.message).text


def chat_of(request: Request, reply: Reply, turns: Sequence[Turn]) -> ChatRecord:
    """The `ChatRecord` of a model call that follows `turns`."""
    earlier = turns[-1].chat if turns else None
    return ChatRecord.of(earlier, request.messages, request.tools, reply.message, reply.usage)


class PromptTooLong(EnvHubError):
    """The prompt is over the request's limit, or leaves the model no room for a reply."""


def takes_api_settings(sampler: object) -> bool:
    """Whether the sampler passes a request's `api_settings` on, as an endpoint's client does."""
    return bool(getattr(sampler, "takes_api_settings", False))


class Sampler(Protocol):
    """The protocol of anything that generates a model's replies, such as an endpoint's client."""

    async def sample(self, request: Request) -> Reply:
        """Answer one request. Many calls may be waiting at once.

        Raises:
            PromptTooLong: The prompt does not fit.
            Failure: A content filter withheld the reply.
            Fault: The request failed, and trying again may help.
            ModelError: No request can succeed.
        """
