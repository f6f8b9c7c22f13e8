"""The base classes of the hub's games: their tasks, spaces, turns and infos."""

import hashlib
import json
import random
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pettingzoo import AECEnv

from envhub.actions import ActionSchema
from envhub.contract import Split, pick_task
from envhub.errors import ConfigError
from envhub.registry.task_ids import NumberedTasks
from envhub.spaces import TextSpace

_TASKS = {"train": 1_000_000, "val": 1_000, "test": 1_000}
_MAX_MESSAGE_CHARS = 200


class TextGame:
    """A mixin that gives a game the attributes of `TextEnv`. List it before PettingZoo's base."""

    guide = ""
    tools: Sequence[ActionSchema] = ()
    source = "generated"
    render_mode = None
    _task = ""

    def __init__(self, roles: Sequence[str], split: Split) -> None:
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
        """Seed the game and choose its task. PettingZoo demands that unknown options be ignored."""
        if seed is not None or self._seeds is None:
            self._seeds = np.random.default_rng(seed)
        self._seed = int(self._seeds.integers(2**31))
        self._task = pick_task(self.tasks, self.split, (options or {}).get("task"), self._seeds)
        self.agents = [*self.possible_agents]

    def _rng_for(self, *purpose: object) -> random.Random:
        """A fresh generator for each purpose, so that asking the expert changes nothing."""
        return random.Random(ascii((self._task, self._seed, *purpose)))

    def _info(
        self, instruction: str, actions: Sequence[str], valid: bool, score: float, known: object
    ) -> dict[str, Any]:
        """An agent's info. Its anchor is a hash of `known`, the state as the agent can know it."""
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

    def _require_running(self) -> None:
        if not self.agents:
            raise ConfigError("no game is under way: call reset()")

    def _require_ready_for(self, action: object) -> None:
        self._require_running()
        if not isinstance(action, str):
            raise TypeError(f"an action is a str, not {type(action).__name__}")


class TurnBasedGame(TextGame, AECEnv[str, str, str], ABC):
    """A game in PettingZoo's AEC API, where an illegal move costs `illegal_cost`."""

    def __init__(self, roles: Sequence[str], split: Split, illegal_cost: float) -> None:
        super().__init__(roles, split)
        self._illegal_cost = illegal_cost

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        self._begin(seed, options)
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self._valid = dict.fromkeys(self.agents, True)
        vars(self).pop("_skip_agent_selection", None)  # which `_deads_step_first` leaves
        self._start()
        self.infos = {agent: self._agent_info(agent) for agent in self.agents}

    def step(self, action: Any) -> None:
        if self.agents and self._has_left(self.agent_selection):
            self._was_dead_step(action)
            return
        self._require_ready_for(action)
        agent = self.agent_selection
        self._cumulative_rewards[agent] = 0.0
        self._clear_rewards()
        self._valid[agent] = self._play(agent, action.strip())
        if not self._valid[agent]:
            self.rewards[agent] -= self._illegal_cost
        self._accumulate_rewards()
        self.infos = {agent: self._agent_info(agent) for agent in self.agents}
        self._deads_step_first()

    def _has_left(self, agent: str) -> bool:
        return agent not in self.agents or self.terminations[agent] or self.truncations[agent]

    def _is_to_move(self, agent: str) -> bool:
        return agent == self._mover and not self._has_left(agent)

    def _pass_turn_to(self, agent: str) -> None:
        """Make `agent` the next to move. `agent_selection` also visits agents that have left."""
        self._mover = self.agent_selection = agent

    @abstractmethod
    def _start(self) -> None:
        """Set up the task, and pass the turn to the first agent."""

    @abstractmethod
    def _play(self, agent: str, action: str) -> bool:
        """Set the rewards and the endings, and pass the turn on. Returns whether it was legal."""

    @abstractmethod
    def _agent_info(self, agent: str) -> dict[str, Any]:
        """The agent's info, built with `_info`."""


def quoted(message: str) -> str:
    """A message on one line, quoted and cut short, so that a player can't speak for the game."""
    return json.dumps(" ".join(message[:_MAX_MESSAGE_CHARS].split()), ensure_ascii=False)
