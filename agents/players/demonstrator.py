"""Recording a script's or a person's moves as the replies that a model should learn."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from envhub.agents.players.player import Move, Player
from envhub.agents.prompting.agent import Agent
from envhub.agents.prompting.formats import Menu, joined
from envhub.agents.records.episodes import Episode, Turn
from envhub.agents.runtime.session import Session
from envhub.agents.sampling.sampler import Reply, Request, chat_of
from envhub.errors import ConfigError
from envhub.gui.actions import BadAction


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
        return replace(
            move, reply=reply, well_formed=well_formed, chat=chat_of(request, reply, turns)
        )

    def write(self, move: Move, session: Session) -> tuple[str, bool]:
        """The move as a reply in the agent's format, and whether that format can say it."""
        actions = move.action, *move.then
        menu = Menu(session.tools, self.agent.max_actions, session.screen)
        try:
            return self.agent.effective_format.write(actions, menu), True
        except (ConfigError, BadAction):  # a person's typo
            return joined(actions), False

    def remember(self, session: Session, episode: Episode) -> None:
        self.agent.effective_memory.remember(session, episode)

    @cached_property
    def _unconstrained(self) -> Agent:
        return replace(self.agent, constrain=False)


class _NoModel:
    async def sample(self, request: Request) -> Reply:
        raise ConfigError("this memory needs a model, and a demonstration has none: choose another")
