"""What the hub's games share: tasks, spaces, and for each agent the info of the contract."""

import hashlib
import json
import random
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pettingzoo import AECEnv

from envhub.actions import ActionSchema
from envhub.contract import SPLITS, Split, pick_task
from envhub.errors import ConfigError, check_choice, check_range
from envhub.registry.task_ids import NumberedTasks
from envhub.spaces import TextSpace

_TASKS = {"train": 1_000_000, "val": 1_000, "test": 1_000}
_MAX_MESSAGE_CHARS = 200


class TextGame:
    """Goes before `AECEnv` or `ParallelEnv` among the bases. `TextEnv` describes the attributes."""

    guide = ""
    tools: Sequence[ActionSchema] = ()
    source = "generated"
    render_mode = None
    _task = ""

    def __init__(self, roles: Sequence[str], split: Split, render_mode: None = None) -> None:
        check_choice("split", split, SPLITS)
        check_choice("render_mode", render_mode, (None,))
        self.split = split
        self.possible_agents = [*roles]
        self.agents = list[str]()
        self.tasks: Sequence[str] = NumberedTasks(_TASKS, split)
        self.metadata = {"name": type(self).__name__, "render_modes": []}
        self.observation_spaces: dict[str, Any] = {role: TextSpace() for role in roles}
        self.action_spaces: dict[str, Any] = {role: TextSpace() for role in roles}
        self._seeds: np.random.Generator | None = None

    def observation_space(self, agent: str) -> Any:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    def _begin(self, seed: int | None, options: Mapping[str, Any] | None) -> None:
        """PettingZoo demands that unknown options be ignored."""
        if seed is not None or self._seeds is None:
            self._seeds = np.random.default_rng(seed)
        self._seed = int(self._seeds.integers(2**31))
        self._task = pick_task(self.tasks, self.split, (options or {}).get("task"), self._seeds)
        self.agents = [*self.possible_agents]

    def _chance(self, *purpose: object) -> random.Random:
        """A fresh generator for each purpose, so that asking the expert changes nothing."""
        return random.Random(ascii((self._task, self._seed, *purpose)))

    def _info(
        self, instruction: str, actions: Sequence[str], valid: bool, score: float, known: object
    ) -> dict[str, Any]:
        """`known` is the state as far as the agent can know it."""
        return {
            "task": self._task,
            "source": self.source,
            "instruction": instruction,
            "actions": tuple(actions),
            "valid": valid,
            "score": float(score),
            "success": score == 1,
            "anchor": hashlib.blake2b(ascii(known).encode(), digest_size=8).hexdigest(),
        }

    def _require_reset(self) -> None:
        if not self._task:
            raise ConfigError("call reset() first")

    def _require_ready_for(self, action: object) -> None:
        if not self.agents:
            raise ConfigError("no game is under way: call reset()")
        if not isinstance(action, str):
            raise TypeError(f"an action is a str, not {type(action).__name__}")


class TurnBasedGame(TextGame, AECEnv[str, str, str], ABC):
    def __init__(
        self, roles: Sequence[str], split: Split, illegal_cost: float, render_mode: None = None
    ) -> None:
        super().__init__(roles, split, render_mode)
        check_range("illegal_cost", illegal_cost)
        self._illegal_cost = illegal_cost

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        self._begin(seed, options)
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0.0) for _ in "ab")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "ab")
        self._valid = dict.fromkeys(self.agents, True)
        vars(self).pop("_skip_agent_selection", None)  # which `_deads_step_first` leaves
        self._start()
        self.infos = {agent: self._describe(agent) for agent in self.agents}

    def step(self, action: Any) -> None:
        if self.agents and self._has_left(self.agent_selection):
            return self._was_dead_step(action)
        self._require_ready_for(action)
        agent = self.agent_selection
        self._cumulative_rewards[agent] = 0.0
        self._clear_rewards()
        self._valid[agent] = self._play(agent, action.strip())
        if not self._valid[agent]:
            self.rewards[agent] -= self._illegal_cost
        self._accumulate_rewards()
        self.infos = {agent: self._describe(agent) for agent in self.agents}
        self._deads_step_first()
        return None

    def _has_left(self, agent: str) -> bool:
        return agent not in self.agents or self.terminations[agent] or self.truncations[agent]

    def _is_to_move(self, agent: str) -> bool:
        return agent == self._mover and not self._has_left(agent)

    def _pass_to(self, agent: str) -> None:
        """`agent_selection` also visits those who have left."""
        self._mover = self.agent_selection = agent

    @abstractmethod
    def _start(self) -> None:
        """Set up the task, and pass the turn to the first."""

    @abstractmethod
    def _play(self, agent: str, action: str) -> bool:
        """Set the rewards and the endings, and pass the turn on. Returns whether it was legal."""

    @abstractmethod
    def _describe(self, agent: str) -> dict[str, Any]:
        """Its info."""


def quoted(message: str) -> str:
    """On one line, in quotes and cut short, so that a player can't speak for the game."""
    return json.dumps(" ".join(message[:_MAX_MESSAGE_CHARS].split()), ensure_ascii=False)
