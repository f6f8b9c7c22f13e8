"""Recording a script's or a person's moves as the replies that a model should learn."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from envhub.agents.players.player import ExpertPlayer, Move, Player
from envhub.agents.prompting.agent import Agent
from envhub.agents.prompting.formats import joined
from envhub.agents.records.episodes import Episode, Turn
from envhub.agents.runtime.session import Session
from envhub.agents.sampling.sampler import Reply, Request, chat_of
from envhub.agents.sampling.seeds import derive_seed
from envhub.errors import ConfigError
from envhub.gui.actions import BadAction
from envhub.validation import UnitFloat, validated


@dataclass(frozen=True)
class Demonstrator:
    """Records another player's moves as if a model had made them, to give data for SFT.

    Attributes:
        player: The script or the person that moves.
        agent: Each turn records this agent's prompt, and the move as a reply in its format.
    """

    player: Player
    agent: Agent = field(default_factory=Agent)

    async def act(self, session: Session, turns: Sequence[Turn], seed: int) -> Move:
        request, _ = await self._unconstrained.prepare(session, turns, seed, _NoModel())
        move = await self.player.act(session, turns, seed)
        text, well_formed = self.write(move, session)
        reply = Reply(text)
        chat = chat_of(request, reply, turns)
        return replace(move, reply=reply, well_formed=well_formed, chat=chat)

    def write(self, move: Move, session: Session) -> tuple[str, bool]:
        """The move as a reply in the agent's format, and whether that format can say it."""
        actions = move.action, *move.then
        menu = self.agent.menu(session.tools, session.screen)
        try:
            return self.agent.format_for(session.tools).write(actions, menu), True
        except (ConfigError, BadAction):  # a person's typo
            return joined(actions), False

    def remember(self, session: Session, episode: Episode) -> None:
        self.agent.effective_memory.remember(session, episode)

    @cached_property
    def _unconstrained(self) -> Agent:
        return replace(self.agent, constrain=False)


@dataclass(frozen=True)
@validated
class ExpertLabeller:
    """Lets another player move, and records what the expert would have replied in each turn.

    A dataset takes that reply as the target, after the history that was really played, as in DAgger
    (Ross et al.). So a model learns to recover from mistakes, which the expert's own episodes never
    show. If the expert is stuck, the label is empty, and a dataset skips the turn.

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


class _NoModel:
    async def sample(self, request: Request) -> Reply:
        raise ConfigError("this memory needs a model, and a demonstration has none: choose another")
