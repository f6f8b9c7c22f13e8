"""A game under way. Each role has its own session, with only what that role is shown."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from envhub.agents.records.episodes import Task
from envhub.agents.runtime.env_hosts import EnvHost
from envhub.agents.runtime.session import EnvTraits, Session
from envhub.errors import ConfigError
from envhub.game_rounds import GameRound, RoundBasedGame


class SeatSession(Session):
    """A player reads it as any session. Its moves go through the `Match`."""

    def __init__(self, host: EnvHost, task: Task, traits: EnvTraits, role: str) -> None:
        super().__init__(host, task, traits._replace(forkable=False))
        self.role = role

    @property
    def has_view(self) -> bool:
        return hasattr(self, "info")

    async def step(self, action: str) -> tuple[float, bool, bool]:
        raise ConfigError("in a game, a player returns its move, and does not step")

    async def expert_action(self) -> str:
        return await self._call("expert_action", partial(_ask_expert, self.role))

    async def expert_is_stuck(self) -> bool:
        """Games have no way to say so, and each move of their experts counts as a label."""
        return False


class Match:
    """`EnvPool.match` starts one.

    Attributes:
        round: What has just happened, and who acts now.
    """

    round: GameRound

    def __init__(self, host: EnvHost, task: Task, traits: EnvTraits) -> None:
        self.seats = {role: SeatSession(host, task, traits, role) for role in traits.roles}
        self._table = Session(host, task, traits)
        self.task = task

    @property
    def faulted(self) -> bool:
        return any(session.faulted for session in (self._table, *self.seats.values()))

    async def reset(self, options: dict[str, Any] | None) -> None:
        self._show(await self._table._call("reset", partial(_start, self.task.seed, options)))

    async def play(self, actions: Mapping[str, str]) -> None:
        """An action for each role that is acting."""
        self._show(await self._table._call("step", partial(_play, actions)))

    def _show(self, now: GameRound) -> None:
        self.round = now
        for role, seat in self.seats.items():
            seat._total_reward += now.rewards.get(role, 0.0)
            if role in now.views:
                seat._see(*now.views[role], terminated=now.left.get(role, False))


# These run where the game is.


def _start(seed: int, options: dict[str, Any] | None, table: Any) -> GameRound:
    return RoundBasedGame.start(table, seed, options)


def _play(actions: Mapping[str, str], table: Any) -> GameRound:
    return RoundBasedGame.play(table, actions)


def _ask_expert(role: str, table: Any) -> str:
    return RoundBasedGame.expert_action(table, role)
