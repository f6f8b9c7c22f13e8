"""The immutable records of one model call: the prompt and the reply."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

from envhub.actions import NOT_IN_FREE_TEXT
from envhub.agents.records.messages import Message, Tools
from envhub.images import Image


class _Unchecked:
    """Keeps pydantic out of a link to an earlier record, which is checked with its own turn."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> dict[str, str]:
        return {"type": "any"}


@dataclass(frozen=True, slots=True)
class Constraint:
    """The replies to which constrained decoding is limited.

    Attributes:
        choices: The possible replies. A `<slot>` in a choice stands for free text.
        max_tokens: The limit on a reply. Free text is cut short so that the choice fits.
        banned: The characters that free text can't have.
        grammars: In place of choices, the forms that a reply may take, in llguidance's dialect of
            Lark. A sampler writes them for a JSON schema. They don't cut a reply short.
    """

    choices: tuple[str, ...]
    max_tokens: int
    banned: str = NOT_IN_FREE_TEXT
    grammars: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class TokenRecord:
    """The exact tokens that a sampler saw and sampled in one turn.

    The prompt is stored as the first `kept` tokens of the `earlier` record (its prompt, then its
    response), followed by `suffix`, so an episode's size is linear in its length.

    Attributes:
        response_ids: The sampled tokens, with the end-of-turn token if it was sampled.
        logprobs: One for each sampled token, after the temperature and the constraint.
        policy_version: How many updates the sampler's weights had seen.
        adapter: The role whose adapter sampled the reply, if each role has one.
        images: All the prompt's images, in order. Token ids alone don't tell them apart.
    """

    earlier: Annotated["TokenRecord | None", _Unchecked] = field(
        default=None, compare=False, repr=False
    )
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
        """The tokens of the whole prompt."""
        return _whole_prompt(self, lambda record: record.suffix + record.response_ids)

    @property
    def ids(self) -> tuple[int, ...]:
        """The prompt, then the response."""
        return self.prompt_ids + self.response_ids

    @property
    def usage(self) -> "Usage":
        """The lengths of the prompt and the response."""
        return Usage(self.kept + len(self.suffix), len(self.response_ids))


@dataclass(frozen=True, slots=True)
class Usage:
    """The token counts of one call, as the model's provider reported them."""

    input_tokens: int
    output_tokens: int


@dataclass(frozen=True, slots=True, kw_only=True)
class ChatRecord:
    """The messages and tools that a model was given in one turn, and its reply.

    The prompt is stored as the first `kept` messages of the `earlier` record, then `suffix`.
    """

    earlier: Annotated["ChatRecord | None", _Unchecked] = field(
        default=None, compare=False, repr=False
    )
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
        """A record that stores only what its prompt does not share with `earlier`."""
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
        """The messages of the whole prompt."""
        return _whole_prompt(self, lambda record: (*record.suffix, record.reply))

    @property
    def messages(self) -> tuple[Message, ...]:
        """The prompt, then the reply."""
        return (*self.prompt, self.reply)


def _whole_prompt(last: Any, added_by: Callable[[Any], tuple[Any, ...]]) -> tuple[Any, ...]:
    """The prompt of the record `last`. `added_by` gives a record's suffix and its reply."""
    pieces = [last.suffix]
    missing = last.kept
    record = last.earlier
    while missing and record:
        if missing > record.kept:
            pieces.append(added_by(record)[: missing - record.kept])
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
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
