"""Who chooses the actions: a model, the environment's expert, or chance."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from envhub.agents.prompting.agent import Agent
from envhub.agents.records.episodes import Episode, Turn
from envhub.agents.records.model_calls import ChatRecord
from envhub.agents.runtime.session import Session
from envhub.agents.sampling.sampler import Reply, Sampler, chat_of
from envhub.contract import Info, random_action
from envhub.images import Image


@dataclass(frozen=True, slots=True)
class Move:
    """A player's decision for one turn. `Move(action)` is enough for a script.

    Attributes:
        action: The action, or the first of several.
        reply: The reply that the action was parsed from, if a model chose it.
        well_formed: Whether that reply had the right format.
        then: Further actions for the same turn.
        asides: Turns that the model took first, such as writing a summary.
        chat: The prompt and the reply, as messages.
        expert_reply: What the expert would have replied, if it was asked.
    """

    action: str
    reply: Reply | None = None
    well_formed: bool = True
    then: tuple[str, ...] = ()
    asides: tuple[Turn, ...] = ()
    chat: ChatRecord | None = None
    expert_reply: str | None = None

    def as_turn(self, observation: str, image: Image | None, state: Info, **outcome: Any) -> Turn:
        """The move as a `Turn` in the given state. `outcome` has fields such as `reward`."""
        outcome = {"action": self.action, "reward": 0.0, **outcome}
        reply = self.reply or Reply(outcome["action"])
        return Turn(
            observation=observation,
            image=image,
            anchor=state["anchor"],
            actions=state["actions"],
            reply=reply.text,
            finish_reason=reply.finish_reason,
            well_formed=self.well_formed,
            tokens=reply.tokens,
            chat=self.chat,
            expert_reply=self.expert_reply,
            **outcome,
        )


class Player(Protocol):
    """The protocol of anything that chooses actions. One player serves many episodes at once."""

    async def act(self, session: Session, turns: Sequence[Turn], seed: int) -> Move:
        """The move for the session's current observation, after `turns`. `seed` is this turn's."""


@dataclass(frozen=True)
class ModelPlayer:
    """The player that asks a language model.

    Attributes:
        sampler: Generates the replies.
        agent: Builds the prompts, and parses the replies.
        earlier: In a training run, frozen versions of the model by iteration, to play against.
    """

    sampler: Sampler
    agent: Agent = field(default_factory=Agent)
    earlier: Mapping[int, Sampler] = field(default_factory=dict, compare=False)

    async def act(self, session: Session, turns: Sequence[Turn], seed: int) -> Move:
        request, reply, recall = await self.agent.sample(session, turns, seed, self.sampler)
        chat = chat_of(request, reply, (*turns[-1:], *recall.asides))
        actions, well_formed = self.agent.parse(chat.reply, session.tools, session.screen)
        return Move(actions[0], reply, well_formed, actions[1:], recall.asides, chat)

    def remember(self, session: Session, episode: Episode) -> None:
        self.agent.effective_memory.remember(session, episode)


class ExpertPlayer:
    """The player that follows the environment's scripted solution."""

    async def act(self, session: Session, turns: Sequence[Turn], seed: int) -> Move:
        return Move(await session.expert_action())


class RandomPlayer:
    """The player that picks a random admissible action, with the task's words as free text."""

    async def act(self, session: Session, turns: Sequence[Turn], seed: int) -> Move:
        words = session.info["instruction"] or session.observation
        if session.role:  # in a game, the others hear these words, and the task may be private
            words = session.guide
        return Move(random_action(session.info["actions"], words, random.Random(seed)))
