"""Who chooses the actions: a model, the environment's expert, or chance."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from envhub.agents.prompting.agent import Agent
from envhub.agents.prompting.memory import Moment
from envhub.agents.records.episodes import Episode, Turn
from envhub.agents.records.model_calls import ChatRecord
from envhub.agents.runtime.episode_context import current_episode
from envhub.agents.runtime.session import Session
from envhub.agents.sampling.sampler import Reply, Sampler, chat_of
from envhub.contract import Info, random_action
from envhub.images import Image


@dataclass(frozen=True, slots=True)
class Move:
    """An action, and the reply that it was read from if a model chose it.

    Attributes:
        then: Further actions for the same turn.
        asides: What the model wrote to itself first, such as a summary.
        expert_reply: What the expert would have replied, if it was asked.
    """

    action: str
    reply: Reply | None = None
    well_formed: bool = True
    then: tuple[str, ...] = ()
    asides: tuple[Turn, ...] = ()
    chat: ChatRecord | None = None
    expert_reply: str | None = None

    def as_turn(self, observation: str, image: Image | None, info: Info, **outcome: Any) -> Turn:
        """Its turn, at the state that it was made in. `outcome` has the fields that came of it."""
        outcome = {"action": self.action, "reward": 0.0, **outcome}
        reply = self.reply or Reply(outcome["action"])
        return Turn(
            observation=observation,
            image=image,
            anchor=info["anchor"],
            actions=info["actions"],
            reply=reply.text,
            finish_reason=reply.finish_reason,
            well_formed=self.well_formed,
            tokens=reply.tokens,
            chat=self.chat,
            expert_reply=self.expert_reply,
            **outcome,
        )


class Player(Protocol):
    async def act(self, session: Session, turns: Sequence[Turn], seed: int) -> Move:
        """The move for the session's current observation. One player serves many episodes."""


@dataclass(frozen=True)
class ModelPlayer:
    """A language model, prompted as `agent` says.

    Attributes:
        earlier: In a training run, frozen versions of the model by iteration, to play against.
    """

    sampler: Sampler
    agent: Agent = field(default_factory=Agent)
    earlier: Mapping[int, Sampler] = field(default_factory=dict, compare=False)

    async def act(self, session: Session, turns: Sequence[Turn], seed: int) -> Move:
        write = partial(self.agent.request, session, turns)
        recall = await self.agent.recollection.recall(
            Moment(session, turns, seed, self.sampler, write)
        )
        reply = await current_episode().sample(self.sampler, request := write(seed, recall))
        actions, well_formed = self.agent.parse(reply.text, session.tools, session.screen)
        chat = chat_of(request, reply, (*turns[-1:], *recall.asides))
        return Move(actions[0], reply, well_formed, actions[1:], recall.asides, chat)

    def remember(self, session: Session, episode: Episode) -> None:
        self.agent.recollection.remember(session, episode)


class ExpertPlayer:
    """The environment's scripted solution."""

    async def act(self, session: Session, turns: Sequence[Turn], seed: int) -> Move:
        return Move(await session.expert_action())


class RandomPlayer:
    """Any admissible action, with words of the instruction for free text."""

    async def act(self, session: Session, turns: Sequence[Turn], seed: int) -> Move:
        # In a game, words go to the others, and the instruction may be private.
        words = (
            session.guide if session.role else session.info["instruction"] or session.observation
        )
        return Move(random_action(session.info["actions"], words, random.Random(seed)))
