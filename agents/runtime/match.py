"""A game under way. Each role has its own session, with only what that role is shown."""

from collections.abc import Mapping
from operator import methodcaller
from typing import Any

from envhub.agents.records.episodes import Task
from envhub.agents.runtime.env_hosts import EnvHost
from envhub.agents.runtime.session import EnvTraits, Session
from envhub.errors import ConfigError
from envhub.game_rounds import GameRound


class SeatSession(Session):
    """One role's view of a game. A player reads it like any session, but does not step it."""

    def __init__(self, host: EnvHost, task: Task, traits: EnvTraits, role: str) -> None:
        super().__init__(host, task, traits._replace(forkable=False))
        self.role = role

    @property
    def has_view(self) -> bool:
        """Whether the role has been shown anything yet."""
        return hasattr(self, "info")

    async def step(self, action: str) -> tuple[float, bool, bool]:
        raise ConfigError("in a game, a player returns its move, and does not step")

    async def expert_action(self) -> str:
        return str(await self.call_env("expert_action", methodcaller("expert_action", self.role)))

    async def expert_is_stuck(self) -> bool:
        """Always false: games can't report it, so each move of their experts counts as a label."""
        return False


class Match:
    """A game in the middle of an episode. `EnvPool.match` starts one.

    Attributes:
        round: What has just happened, and who acts now.
        seats: Each role's session.
    """

    round: GameRound

    def __init__(self, host: EnvHost, task: Task, traits: EnvTraits) -> None:
        self.seats = {role: SeatSession(host, task, traits, role) for role in traits.roles}
        self._game = Session(host, task, traits)
        self.task = task

    @property
    def faulted(self) -> bool:
        return any(session.faulted for session in (self._game, *self.seats.values()))

    async def reset(self, options: dict[str, Any] | None) -> None:
        start = methodcaller("start", self.task.seed, options)
        self._show(await self._game.call_env("reset", start))

    async def play(self, actions: Mapping[str, str]) -> None:
        """Play one round, with an action for each role that is acting."""
        self._show(await self._game.call_env("step", methodcaller("play", actions)))

    def _show(self, game_round: GameRound) -> None:
        self.round = game_round
        for role, seat in self.seats.items():
            seat._total_reward += game_round.rewards.get(role, 0.0)
            if role in game_round.views:
                seat._see(*game_round.views[role], terminated=game_round.left.get(role, False))
