"""What a prompt contains of the past, and how it loses its oldest turns if it is too long."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from envhub.agents.records.episodes import Turn
from envhub.agents.runtime.episode_context import current_episode
from envhub.agents.sampling.sampler import PromptTooLong, Reply, Request, Sampler

_log = logging.getLogger(__name__)


class Recall(NamedTuple):
    """What a memory puts into the next prompt.

    Attributes:
        turns: The latest turns to show.
        note: A text to put before them.
        asides: Turns that the model took to prepare this, such as writing a summary.
    """

    turns: Sequence[Turn]
    note: str = ""
    asides: tuple[Turn, ...] = ()


class FittedReply(NamedTuple):
    """A reply, the request that it answers, and how many earlier turns that request shows."""

    request: Request
    reply: Reply
    shown: int


class Trimmer(NamedTuple):
    """Builds one prompt with less and less of its history.

    Attributes:
        write: Builds the request for a `Recall`.
        instruction: The task. It is stated again if only a dropped turn showed it.
        keeps_note: Raise `PromptTooLong` where the note would be dropped, after all the turns.
    """

    recall: Recall
    write: Callable[[Recall], Request]
    instruction: str
    keeps_note: bool = False

    def request(self, shown: int) -> Request:
        """The request with only the last `shown` of the recalled turns."""
        turns = self.recall.turns
        dropped = turns[: len(turns) - shown]
        recall = self.recall._replace(turns=turns[len(dropped) :])
        request = self.write(recall)
        had_task = any(self.instruction in turn.observation for turn in dropped)
        if had_task and not any(self.instruction in m.content for m in request.messages):
            note = f"Your task: {self.instruction}\n\n{recall.note}".strip()
            return self.write(recall._replace(note=note))
        return request

    async def sample(self, sampler: Sampler, shown: int) -> FittedReply:
        """Sample with `shown` turns, and with half as many each time that the prompt is too long.

        Halving leaves room for the next turns, which then extend one prefix. Dropping one turn at
        a time would give every prompt a new start, which no cache or prefix tree could share.
        """
        while shown:
            request = with_room_for_reply(self.request(shown), sampler)
            try:
                return FittedReply(request, await current_episode().sample(sampler, request), shown)
            except PromptTooLong:
                shown //= 2
        request = self.request(0)
        try:
            reply = await current_episode().sample(sampler, request)
        except PromptTooLong:
            if self.keeps_note or not self.recall.note:
                raise
            fitted = await self._replace(recall=self.recall._replace(note="")).sample(sampler, 0)
            warn_of_crowded_memory("the prompt was sent without the memory's text")
            return fitted
        return FittedReply(request, reply, 0)


@cache
def warn_of_trimming() -> None:
    """Say, once in a process, that prompts are losing turns."""
    _log.warning(
        "A prompt was too long, so its oldest turns were dropped. This is said only once. The "
        "limits are max_prompt_tokens and the model's context."
    )


@cache
def warn_of_crowded_memory(consequence: str) -> None:
    """Say, once in a process, what became of a memory that did not fit into a prompt."""
    _log.warning(
        "A prompt was too long even with no earlier turn, so %s. This is said only once. Raise "
        "max_prompt_tokens, or make the memory shorter.",
        consequence,
    )


def with_room_for_reply(request: Request, sampler: Sampler) -> Request:
    """The request with a limit that keeps up to half of a local model's context for the reply."""
    context = getattr(sampler, "context_length", None)
    if not context:
        return request
    limit = context - min(request.max_tokens, context // 2)
    return replace(request, max_prompt_tokens=min(limit, request.max_prompt_tokens or limit))
