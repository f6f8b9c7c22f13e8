"""Letting the expert label the states that another player reaches, as DAgger does (Ross et al.)."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from envhub.agents.players.demonstrator import Demonstrator
from envhub.agents.players.player import ExpertPlayer, Move, Player
from envhub.agents.prompting.agent import Agent
from envhub.agents.records.episodes import Episode, Turn
from envhub.agents.runtime.session import Session
from envhub.agents.sampling.seeds import derive_seed
from envhub.errors import check_range


@dataclass(frozen=True)
class ExpertLabeller:
    """`player` moves, and each turn also records what the expert would have replied there.

    A data set takes that reply as the target, after the history that was really played. So a model
    learns to recover from mistakes, which the expert's own episodes never show. Where the expert is
    stuck, the label is empty, and a data set skips the turn.

    Attributes:
        player: A `ModelPlayer`, or a `Demonstrator` of a script.
        agent: The player's own. The expert's replies are written in its format.
        expert_share: The chance in each turn that the expert's move is played instead.
    """

    player: Player
    agent: Agent = field(default_factory=Agent)
    expert_share: float = 0.0

    def __post_init__(self) -> None:
        check_range("expert_share", self.expert_share, 0, 1)

    async def act(self, session: Session, turns: Sequence[Turn], seed: int) -> Move:
        expert = Demonstrator(ExpertPlayer(), self.agent)
        if random.Random(derive_seed(seed, "who moves")).random() < self.expert_share:
            move = await expert.act(session, turns, seed)
            label, _ = expert.write(move, session)
        else:
            label, _ = expert.write(await expert.player.act(session, turns, seed), session)
            move = await self.player.act(session, turns, seed)
        return replace(move, expert_reply="" if await session.expert_is_stuck() else label)

    def remember(self, session: Session, episode: Episode) -> None:
        self.agent.recollection.remember(session, episode)
