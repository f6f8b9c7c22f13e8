"""One seat of a PettingZoo game as a Gymnasium environment. Scripts play the others."""

import random
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym

from envhub import registry
from envhub.contract import SPLITS, Split, random_action
from envhub.errors import ConfigError, check_choice
from envhub.game_rounds import GameRound, RoundBasedGame
from envhub.spaces import TextSpace

Script = Callable[[str, dict[str, Any]], str]
"""From an agent's observation and info to its action."""


class SeatEnv(gym.Env[str, str]):
    """A step's reward is all that the seat earns until its next turn. It ends when it leaves.

    Args:
        game: A PettingZoo id, `module:id`, or an environment.
        seat: The agent to play. By default, the seed picks one.
        opponent: `random`, `expert` or a function; or one of those for each other agent, by name.
        game_kwargs: Arguments for the game, if that is an id.
    """

    simulated = True

    def __init__(
        self,
        game: Any,
        seat: str | None = None,
        opponent: str | Script | Mapping[str, str | Script] = "random",
        *,
        split: Split = "train",
        game_kwargs: Mapping[str, Any] | None = None,
        render_mode: None = None,
    ) -> None:
        check_choice("render_mode", render_mode, (None,))
        check_choice("split", split, SPLITS)
        self._table = _open(game, split, game_kwargs)
        roles = self._table.roles
        check_choice("seat", seat, (*roles, None))
        self._seat = seat
        self._others = (
            dict(opponent) if isinstance(opponent, Mapping) else dict.fromkeys(roles, opponent)
        )
        for role in self._others:
            check_choice("each role in opponent", role, roles)
        for role in (
            role for role in roles if role != seat and not callable(self._others.get(role))
        ):
            check_choice(f"the opponent {role}", self._others.get(role), ("random", "expert"))
        self.simulated = self._table.is_simulated and not any(map(callable, self._others.values()))
        self.observation_space = TextSpace()
        self.action_space = TextSpace()
        for name in ("guide", "tools", "tasks", "returns_results"):
            if hasattr(self._table, name):
                setattr(self, name, getattr(self._table, name))
        self.split = getattr(self._table, "split", split)
        self._round: GameRound | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        roles = self._table.roles
        draw = self.np_random.integers
        self.role = self._seat or roles[int(draw(len(roles)))]
        self._owed = 0.0
        self._ending = list[bool]()
        self._view = ("", dict[str, Any]())
        self._wait_for_turn(self._table.start(int(draw(2**31)), options))
        return self._seen()

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        if self._round is None:
            raise ConfigError("call reset() first")
        if not self._ending:  # or else it left before its first turn, and is now told so
            self._wait_for_turn(self._table.play(self._actions(self._round, action)))
        (observation, info) = self._seen()
        reward = self._owed
        self._owed = 0.0
        return observation, reward, True in self._ending, False in self._ending, info

    def expert_action(self) -> str:
        if self._round is None:
            raise ConfigError("call reset() first")
        return "" if self._ending else self._table.expert_action(self.role)

    def close(self) -> None:
        self._table.close()

    def _seen(self) -> tuple[str, dict[str, Any]]:
        observation, info = self._view
        return observation, info | {"task_type": self.role, "seat": self.role}

    def _wait_for_turn(self, now: GameRound) -> None:
        while True:
            self._round = now
            self._view = now.views.get(self.role, self._view)
            self._owed += now.rewards.get(self.role, 0.0)
            if self.role in now.left or not now.acting:
                self._ending = [now.left.get(self.role, True)]
            if self._ending or self.role in now.acting:
                return
            now = self._table.play(self._actions(now, ""))

    def _actions(self, now: GameRound, own: str) -> dict[str, str]:
        return {role: own if role == self.role else self._script(now, role) for role in now.acting}

    def _script(self, now: GameRound, role: str) -> str:
        script = self._others[role]
        (observation, info) = now.views[role]
        if callable(script):
            return script(observation, info)
        if script == "expert":
            return self._table.expert_action(role)
        rng = random.Random(int(self.np_random.integers(2**31)))
        return random_action(info.get("actions", ()), getattr(self, "guide", ""), rng)


def _open(game: Any, split: Split, kwargs: Mapping[str, Any] | None) -> RoundBasedGame:
    if not isinstance(game, str):
        if kwargs:
            raise ConfigError("game_kwargs go with a game's id")
        return RoundBasedGame(lambda: game, registry.DEFAULT_MAX_EPISODE_STEPS)
    if not registry.is_game(game):
        raise ConfigError(f"{game} is no PettingZoo environment")
    given = {"max_episode_steps": registry.DEFAULT_MAX_EPISODE_STEPS}
    own = {"split": split} if registry.takes_argument(game, "split") else {}
    table = registry.make(game, {**given, **own, **(kwargs or {})})
    assert isinstance(table, RoundBasedGame)
    return table
