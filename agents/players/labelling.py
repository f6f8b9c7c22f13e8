"""Letting the expert label the states that another player reaches, as DAgger does (Ross et al.)."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from envhub.agents.players.demonstrator import Demonstrator
from envhub.agents.players.player import ExpertPlayer, Move, Player
from envhub.agents.prompting.agent import Agent
from envhub.agents.records.episodes import Episode, Turn
from envhub.agents.runtime.session import Session
from envhub.agents.sampling.seeds import derive_seed
from envhub.validation import UnitFloat, validated


@dataclass(frozen=True)
@validated
class ExpertLabeller:
    """Lets another player move, and records what the expert would have replied in each turn.

    A dataset takes that reply as the target, after the history that was really played. So a model
    learns to recover from mistakes, which the expert's own episodes never show. If the expert is
    stuck, the label is empty, and a dataset skips the turn.

    Attributes:
        player: A `ModelPlayer`, or a `Demonstrator` of a script.
        agent: That player's agent. The expert's replies are written in its format.
        expert_share: The chance in each turn that the expert's move is played instead.
    """

    player: Player
    agent: Agent = field(default_factory=Agent)
    expert_share: UnitFloat = 0.0

    async def act(self, session: Session, turns: Sequence[Turn], seed: int) -> Move:
        expert = self._expert
        if random.Random(derive_seed(seed, "who moves")).random() < self.expert_share:
            move = await expert.act(session, turns, seed)
            label, _ = expert.write(move, session)
        else:
            label, _ = expert.write(await expert.player.act(session, turns, seed), session)
            move = await self.player.act(session, turns, seed)
        return replace(move, expert_reply="" if await session.expert_is_stuck() else label)

    def remember(self, session: Session, episode: Episode) -> None:
        self.agent.effective_memory.remember(session, episode)

    @cached_property
    def _expert(self) -> Demonstrator:
        return Demonstrator(ExpertPlayer(), self.agent)
