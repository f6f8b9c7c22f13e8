"""Memories, which decide how much of the past a prompt contains."""

import bisect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from envhub.agents.prompting.recall import Recall, Trimmer, warn_of_trimming, with_room_for_reply
from envhub.agents.records.episodes import Episode, Turn, moves_among
from envhub.agents.records.messages import Message
from envhub.agents.runtime.episode_context import current_episode
from envhub.agents.runtime.session import Session
from envhub.agents.sampling.sampler import (
    PromptTooLong,
    Request,
    Sampler,
    chat_of,
    or_default,
)
from envhub.agents.sampling.seeds import derive_seed
from envhub.validation import NonNegativeInt, PositiveInt, validated

_BYTES_PER_TOKEN = 3
_TOKENS_PER_MESSAGE = 8
_ASIDE_TOKENS = 128


@dataclass(frozen=True)
class Moment:
    """An episode just before a move, as a `Memory` sees it.

    Attributes:
        turns: All turns so far, asides included.
        write: Builds the request that the agent would make from a seed and a `Recall`.
        trim_history: Whether a prompt that is too long loses its oldest turns.
    """

    session: Session
    turns: Sequence[Turn]
    seed: int
    sampler: Sampler
    write: Callable[[int, Recall], Request]
    trim_history: bool = True

    @property
    def moves(self) -> list[Turn]:
        """The turns so far, without asides."""
        return moves_among(self.turns)

    def count_tokens(self, recall: Recall) -> int:
        """The prompt's length with this recall. For an endpoint it is a high estimate."""
        return self._length(self.write(self.seed, recall))

    def spare_tokens(self, recall: Recall, question: str, max_tokens: int | None = None) -> float:
        """How much the prompt can grow before it is trimmed, with or without this question."""

        def spare(request: Request) -> float:
            limit = with_room_for_reply(request, self.sampler).max_prompt_tokens
            return limit - self._length(request) if limit else math.inf

        asking = self._write_question(question, max_tokens, recall)
        return min(spare(asking), spare(self.write(self.seed, recall)))

    def _length(self, request: Request) -> int:
        if count := getattr(self.sampler, "count_tokens", None):
            return int(count(request))
        texts = [*(message.content for message in request.messages), *map(str, request.tools)]
        sizes = (len(text.encode(errors="replace")) for text in texts)
        return sum(size // _BYTES_PER_TOKEN + _TOKENS_PER_MESSAGE for size in sizes)

    async def ask(
        self,
        recall: Recall,
        question: str,
        max_tokens: int | None = None,
        *,
        keep_note: bool = False,
    ) -> Turn:
        """The model's answer to a question at the end of the prompt, as an aside.

        By default a local model has 128 tokens for it, and an endpoint its own limit. A prompt
        that is too long loses its turns and then its note. With `keep_note`, it raises
        `PromptTooLong` before it loses the note.
        """
        write = partial(self._write_question, question, max_tokens)
        if self.trim_history:
            trimmer = Trimmer(recall, write, self.session.info["instruction"], keep_note)
            request, reply, shown = await trimmer.sample(self.sampler, len(recall.turns))
            if shown < len(recall.turns):
                warn_of_trimming()
        else:
            request = write(recall)
            reply = await current_episode().sample(self.sampler, request)
        return Turn(
            observation=question,
            anchor=f"aside at {self.session.info['anchor']}",
            reply=reply.text,
            action="",
            reward=0.0,
            finish_reason=reply.finish_reason,
            tokens=reply.tokens,
            chat=chat_of(request, reply, self.turns),
            aside=True,
        )

    def _write_question(self, question: str, max_tokens: int | None, recall: Recall) -> Request:
        request = self.write(derive_seed(self.seed, "aside"), recall)
        *before, last = request.messages
        ending = [last, Message("user", question)]
        if last.role == "user":
            ending = [replace(last, content=f"{last.content}\n\n{question}")]
        request = replace(request, messages=(*before, *ending), constraint=None)
        return request.with_sampling(max_tokens=or_default(max_tokens, _ASIDE_TOKENS))


class Memory(ABC):
    """Decides how much of the past each prompt contains. One memory serves many episodes.

    Subclass it, implement `recall`, and pass an instance as an agent's `memory`. Each turn records
    its own prompt, so training works the same way with every memory.
    """

    @abstractmethod
    async def recall(self, moment: Moment) -> Recall:
        """What the next prompt contains of the past."""

    def remember(self, session: Session, episode: Episode) -> None:  # noqa: B027
        """Called when an episode has ended without a fault."""


@dataclass(frozen=True)
class FullHistory(Memory):
    """The memory that shows every turn."""

    async def recall(self, moment: Moment) -> Recall:
        return Recall(moment.moves)


@dataclass(frozen=True)
@validated
class Window(Memory):
    """The memory that shows the last `turns` turns."""

    turns: NonNegativeInt = 4

    async def recall(self, moment: Moment) -> Recall:
        return Recall(moment.moves[-self.turns :] if self.turns else [])


@dataclass(frozen=True)
@validated
class TokenBudget(Memory):
    """The memory that shows as many recent turns as keep the whole prompt within `tokens`."""

    tokens: PositiveInt = 2048

    async def recall(self, moment: Moment) -> Recall:
        moves = moment.moves

        def fits(first: int) -> bool:
            return moment.count_tokens(Recall(moves[first:])) <= self.tokens

        first = 0 if fits(0) else bisect.bisect_left(range(len(moves) + 1), True, 1, key=fits)
        if first > len(moves):
            raise PromptTooLong(f"with no earlier turn, the prompt is over {self.tokens} tokens")
        return Recall(moves[first:])
