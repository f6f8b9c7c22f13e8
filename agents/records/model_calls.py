"""The records of one call of a model: what it was given, and what it said. All are immutable."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from envhub.actions import NOT_IN_FREE_TEXT
from envhub.agents.records.messages import Message, Tools
from envhub.images import Image


@dataclass(frozen=True, slots=True)
class Constraint:
    """A reply must be one of `choices`. A `<slot>` in one is free text, cut to fit `max_tokens`.

    Attributes:
        banned: The characters that free text can't have.
    """

    choices: tuple[str, ...]
    max_tokens: int
    banned: str = NOT_IN_FREE_TEXT


@dataclass(frozen=True, slots=True, kw_only=True)
class TokenRecord:
    """Exactly what a sampler saw and did in one turn.

    The prompt is the first `kept` tokens of an earlier turn (its prompt, then its response),
    followed by `suffix`, so an episode's size is linear in its length.

    Attributes:
        response_ids: The sampled tokens, with the end-of-turn token if it was sampled.
        logprobs: One per sampled token, after the temperature and the constraint.
        policy_version: How many updates the sampler's weights had seen.
        adapter: Which role's adapter sampled it, where each has one.
        images: All the prompt's pictures, in order. Ids alone don't tell them apart.
    """

    earlier: "TokenRecord | None" = field(default=None, compare=False, repr=False)
    kept: int = 0
    suffix: tuple[int, ...]
    response_ids: tuple[int, ...]
    logprobs: tuple[float, ...]
    temperature: float = 1.0
    constraint: Constraint | None = None
    policy_version: int = 0
    adapter: str = ""
    images: tuple[Image, ...] = ()

    @property
    def prompt_ids(self) -> tuple[int, ...]:
        return _whole_prompt(self, lambda record: record.suffix + record.response_ids)

    @property
    def ids(self) -> tuple[int, ...]:
        """The prompt, then the response."""
        return self.prompt_ids + self.response_ids

    @property
    def usage(self) -> "Usage":
        """The lengths of the two."""
        return Usage(self.kept + len(self.suffix), len(self.response_ids))


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens of one call, as the model's provider counted them."""

    input_tokens: int
    output_tokens: int


@dataclass(frozen=True, slots=True, kw_only=True)
class ChatRecord:
    """The messages and tools that a model was given in one turn, and its reply.

    As with tokens, the prompt is the first `kept` messages of an earlier turn, then `suffix`.
    """

    earlier: "ChatRecord | None" = field(default=None, compare=False, repr=False)
    kept: int = 0
    suffix: tuple[Message, ...]
    tools: Tools = ()
    reply: Message
    usage: Usage | None = None
    # Its messages, until the next record takes them. That saves a walk through all before it.
    _cache: dict[str, tuple[Message, ...]] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    @classmethod
    def of(
        cls,
        earlier: "ChatRecord | None",
        prompt: tuple[Message, ...],
        tools: Tools,
        reply: Message,
        usage: Usage | None = None,
    ) -> Self:
        """The record that shares all it can with `earlier`."""
        before = (earlier._cache.pop("messages", ()) or earlier.messages) if earlier else ()
        kept = shared_length(before, prompt)
        tools = earlier.tools if earlier and earlier.tools == tuple(tools) else tuple(tools)
        record = cls(
            earlier=earlier, kept=kept, suffix=prompt[kept:], tools=tools, reply=reply, usage=usage
        )
        record._cache["messages"] = (*prompt, reply)
        return record

    @property
    def prompt(self) -> tuple[Message, ...]:
        return _whole_prompt(self, lambda record: (*record.suffix, record.reply))

    @property
    def messages(self) -> tuple[Message, ...]:
        """The prompt, then the reply."""
        return (*self.prompt, self.reply)


def _whole_prompt(last: Any, own: Callable[[Any], tuple[Any, ...]]) -> tuple[Any, ...]:
    """`own` gives what a record adds to those before it."""
    pieces = [last.suffix]
    missing = last.kept
    record = last.earlier
    while missing and record:
        if missing > record.kept:
            pieces.append(own(record)[: missing - record.kept])
            missing = record.kept
        record = record.earlier
    whole: list[Any] = []
    for piece in reversed(pieces):
        whole += piece
    return tuple(whole)


def shared_length(first: Sequence[Any], second: Sequence[Any]) -> int:
    """The length of the longest common prefix."""
    low = 0
    high = min(len(first), len(second))
    if first[:high] == second[:high]:
        return high
    while low < high:  # bisection leaves the comparing to slices, which do it in C
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low
