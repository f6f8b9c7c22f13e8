"""The environment `envhub/Seat-v0`."""

import random
from collections.abc import Callable, Mapping
from typing import Any, Literal

import gymnasium as gym

from envhub import registry
from envhub.contract import Split, random_action
from envhub.errors import ConfigError
from envhub.game_rounds import GameRound, RoundBasedGame
from envhub.spaces import TextSpace
from envhub.validation import check, validated

Script = Callable[[str, dict[str, Any]], str]
"""A function that chooses an action from an agent's observation and info."""


class SeatEnv(gym.Env[str, str]):
    """One seat of a PettingZoo game as a Gymnasium environment. Scripts play the other seats.

    A step's reward is all that the seat earns until its next turn. The episode ends when it leaves.

    Args:
        game: A PettingZoo id, `module:id`, or an environment.
        seat: The agent to play. By default, the seed picks one.
        opponent: `random`, `expert` or a function; or one of those for each other agent, by name.
        game_kwargs: Arguments for the game, if that is an id.
    """

    simulated = True

    @validated
    def __init__(
        self,
        game: Any,
        seat: str | None = None,
        opponent: str | Script | Mapping[str, str | Script] = "random",
        *,
        split: Split = "train",
        game_kwargs: Mapping[str, Any] | None = None,
        render_mode: Literal[None] = None,
    ) -> None:
        self._game = _open(game, split, game_kwargs)
        roles = self._game.roles
        check("seat", seat, Literal[roles] | None)
        self._seat = seat
        scripts = opponent if isinstance(opponent, Mapping) else dict.fromkeys(roles, opponent)
        self._scripts = dict(scripts)
        for role in scripts:
            check("each role in opponent", role, Literal[roles])
        for role in roles:
            if role != seat and not callable(scripts.get(role)):
                check(f"the opponent {role}", scripts.get(role), Literal["random", "expert"])
        self.simulated = self._game.is_simulated and not any(map(callable, scripts.values()))
        self.observation_space = TextSpace()
        self.action_space = TextSpace()
        for name in ("guide", "tools", "tasks", "returns_results"):
            if hasattr(self._game, name):
                setattr(self, name, getattr(self._game, name))
        self.split = getattr(self._game, "split", split)
        self._round: GameRound | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        roles = self._game.roles
        self.role = self._seat or roles[int(self.np_random.integers(len(roles)))]
        self._pending_reward = 0.0
        self._ending: Literal["terminated", "truncated"] | None = None
        self._view: tuple[str, dict[str, Any]] = ("", {})
        self._wait_for_turn(self._game.start(self._draw_seed(), options))
        return self._observe()

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        if self._round is None:
            raise ConfigError("call reset() first")
        if not self._ending:  # the seat may have left before its first turn
            self._wait_for_turn(self._play(self._round, action))
        observation, info = self._observe()
        reward = self._pending_reward
        self._pending_reward = 0.0
        return observation, reward, self._ending == "terminated", self._ending == "truncated", info

    def expert_action(self) -> str:
        """The action of the game's expert for this seat."""
        if self._round is None:
            raise ConfigError("call reset() first")
        return "" if self._ending else self._game.expert_action(self.role)

    def close(self) -> None:
        self._game.close()

    def _draw_seed(self) -> int:
        return int(self.np_random.integers(2**31))

    def _observe(self) -> tuple[str, dict[str, Any]]:
        observation, info = self._view
        return observation, info | {"task_type": self.role, "seat": self.role}

    def _wait_for_turn(self, current: GameRound) -> None:
        while True:
            self._round = current
            self._view = current.views.get(self.role, self._view)
            self._pending_reward += current.rewards.get(self.role, 0.0)
            if self.role in current.left or not current.acting:
                self._ending = "terminated" if current.left.get(self.role, True) else "truncated"
            if self._ending or self.role in current.acting:
                return
            current = self._play(current, "")

    def _play(self, current: GameRound, action: str) -> GameRound:
        """Play a round. If the seat is acting, it takes `action`."""
        actions = {r: action if r == self.role else self._ask(current, r) for r in current.acting}
        return self._game.play(actions)

    def _ask(self, current: GameRound, role: str) -> str:
        script = self._scripts[role]
        observation, info = current.views[role]
        if callable(script):
            return script(observation, info)
        if script == "expert":
            return self._game.expert_action(role)
        rng = random.Random(self._draw_seed())
        return random_action(info.get("actions", ()), getattr(self, "guide", ""), rng)


def _open(game: Any, split: Split, kwargs: Mapping[str, Any] | None) -> RoundBasedGame:
    if not isinstance(game, str):
        if kwargs:
            raise ConfigError("game_kwargs has no effect unless game is an id: leave it out")
        return RoundBasedGame(lambda: game, registry.DEFAULT_MAX_EPISODE_STEPS)
    if not registry.is_game(game):
        raise ConfigError(f"{game} is no PettingZoo environment")
    defaults: dict[str, Any] = {"max_episode_steps": registry.DEFAULT_MAX_EPISODE_STEPS}
    if registry.takes_argument(game, "split"):
        defaults["split"] = split
    made = registry.make(game, {**defaults, **(kwargs or {})})
    assert isinstance(made, RoundBasedGame)
    return made
