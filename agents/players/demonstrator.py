"""Recording a script's or a person's moves as the replies that a model should learn."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from envhub.agents.players.player import Move, Player
from envhub.agents.prompting.agent import Agent
from envhub.agents.prompting.formats import BareAction, Menu, joined
from envhub.agents.prompting.memory import Moment
from envhub.agents.records.episodes import Episode, Turn
from envhub.agents.runtime.session import Session
from envhub.agents.sampling.sampler import Reply, Request, chat_of
from envhub.errors import ConfigError
from envhub.gui.actions import BadAction


@dataclass(frozen=True)
class Demonstrator:
    """`player` moves. The turn records the prompt that `agent` would give a model there, and the
    move as a reply in its format."""

    player: Player
    agent: Agent = field(default_factory=Agent)

    async def act(self, session: Session, turns: Sequence[Turn], seed: int) -> Move:
        write = partial(replace(self.agent, constrain=False).request, session, turns)
        recall = await self.agent.recollection.recall(
            Moment(session, turns, seed, _Nobody(), write)
        )
        request = write(seed, recall)
        move = await self.player.act(session, turns, seed)
        text, well_formed = self.write(move, session)
        chat = chat_of(request, reply := Reply(text), turns)
        return replace(move, reply=reply, well_formed=well_formed, chat=chat)

    def write(self, move: Move, session: Session) -> tuple[str, bool]:
        """The move as a reply in the agent's format, and whether that format can say it."""
        actions = move.action, *move.then
        menu = Menu(session.tools, self.agent.max_actions, session.screen)
        try:
            return (self.agent.reply_format or BareAction()).write(actions, menu), True
        except (ConfigError, BadAction):  # a slip of the keys
            return joined(actions), False

    def remember(self, session: Session, episode: Episode) -> None:
        self.agent.recollection.remember(session, episode)


class _Nobody:
    async def sample(self, request: Request) -> Reply:
        raise ConfigError("this memory needs a model to write it: choose another to demonstrate")
