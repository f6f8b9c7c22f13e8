"""A text view and text moves for any turn-based PettingZoo game with discrete actions."""

import copy
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from gymnasium.spaces import Discrete
from pettingzoo import AECEnv

from envhub.actions import ActionSchema, as_pattern
from envhub.contract import Split
from envhub.envs.games.game import TurnBasedGame
from envhub.errors import ConfigError
from envhub.validation import NonNegativeFloat, NonNegativeInt, validated

View = Callable[[Any, str], str]
"""A function that writes an agent's observation as text, given the agent's name too."""

Expert = Callable[[Any, random.Random], int]
"""A function that chooses an action, from the observation of the agent that is to move."""


class DiscreteAsText(TurnBasedGame):
    """A turn-based PettingZoo game with `Discrete` actions, as a text game.

    An agent whose rewards in the game sum to above 0 has won, and scores 1. A sum of 0 scores 0.5.

    Args:
        game: The AEC game. It may give an `action_mask`, in its observations or its infos.
        view: Writes an observation, given without its mask. By default, as a list of numbers.
        moves: The text of each action. By default, its number.
        guide: The rules, as the agents are told them.
        expert: A scripted player.
        illegal_cost: The penalty for an illegal move. A random legal move is played in its place.
        opening: How many moves are made at random before the agents take over.
    """

    @validated
    def __init__(
        self,
        game: AECEnv[Any, Any, Any],
        view: View | None = None,
        moves: Sequence[str] | None = None,
        *,
        guide: str = "",
        expert: Expert | None = None,
        split: Split = "train",
        illegal_cost: NonNegativeFloat = 0.1,
        opening: NonNegativeInt = 0,
        render_mode: Literal[None] = None,
    ) -> None:
        if not isinstance(game, AECEnv):
            raise ConfigError("expected an AEC game: see pettingzoo.utils.parallel_to_aec")
        self._game = game
        self._view = view or _show_numbers
        self._expert = expert
        self._agents = {str(agent): agent for agent in game.possible_agents}
        super().__init__(list(self._agents), split, illegal_cost)
        spaces: list[Any] = [game.action_space(agent) for agent in game.possible_agents]
        if not all(isinstance(space, Discrete) and not space.start for space in spaces):
            raise ConfigError(f"the game's actions must be Discrete, from 0, not {spaces[0]}")
        count = max(int(space.n) for space in spaces)
        self._moves = [str(move) for move in (range(count) if moves is None else moves)]
        if not len(self._moves) == len({move.strip().casefold() for move in self._moves}) == count:
            raise ConfigError(f"moves must name each of the {count} actions, no two alike")
        self.guide = guide
        self._opening = opening
        self._played = list[int]()
        self.tools = [ActionSchema("move", "<move>", "Make a move.", {"move": "A legal move."})]

    def observe(self, agent: str) -> str:
        note = "" if self._valid[agent] else "That move was not legal, so a random one was made.\n"
        return note + self._views[agent]

    def expert_action(self, agent: str) -> str:
        """The move that `expert` chooses for `agent`."""
        if not self._expert:
            raise ConfigError("this game has no expert")
        self._require_reset()
        rng = self._rng_for("expert", *self._played)
        return self._moves[self._expert(self._raw_observation(agent), rng)]

    def close(self) -> None:
        self._game.close()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a copy by replaying the moves, since PettingZoo's games copy as new games."""
        vars(self).update(state)
        if self._task:
            self._game = copy.deepcopy(self._game)
            self._game.reset(seed=self._seed)
            for action in self._played:
                self._game.step(action)
                self._remove_finished()

    def _start(self) -> None:
        for attempt in range(100):
            self._game.reset(seed=self._seed)
            if len(self._game.agents) < len(self._agents):
                raise ConfigError("DiscreteAsText needs all of possible_agents in from the start")
            rng = self._rng_for("opening", attempt)
            self._played = []
            self._views: dict[str, str] = {}
            self._totals = dict.fromkeys(self.agents, 0.0)
            while len(self._played) < self._opening and not self._has_any_left():
                self._played.append(rng.choice(self._legal(str(self._game.agent_selection))))
                self._game.step(self._played[-1])
            if not self._has_any_left():
                return self._sync()
        raise ConfigError(f"an opening of {self._opening} random moves ends this game: lower it")

    def _play(self, agent: str, action: str) -> bool:
        legal = self._legal(agent)
        matching = [n for n in legal if self._moves[n].strip().casefold() == action.casefold()]
        self._played.append(matching[0] if matching else self._rng_for(*self._played).choice(legal))
        self._game.step(self._played[-1])
        self._add_rewards(self._game.rewards)
        self._sync()
        return bool(matching)

    def _add_rewards(self, rewards: Mapping[Any, float]) -> None:
        for agent, reward in rewards.items():
            self.rewards[str(agent)] += float(reward)
            self._totals[str(agent)] += float(reward)

    def _sync(self) -> None:
        """Copy the views, the endings and the turn from the wrapped game."""
        game = self._game
        for agent in game.agents:
            self._views[str(agent)] = self._view(self._raw_observation(str(agent)), str(agent))
            self.terminations[str(agent)] = bool(game.terminations[agent])
            self.truncations[str(agent)] = bool(game.truncations[agent])
        before = dict(game._cumulative_rewards)
        self._remove_finished()
        self._add_rewards({a: total - before[a] for a, total in game._cumulative_rewards.items()})
        self._pass_turn_to(str(game.agent_selection) if game.agents else self.agents[0])

    def _has_any_left(self) -> bool:
        return any([*self._game.terminations.values(), *self._game.truncations.values()])

    def _remove_finished(self) -> None:
        game = self._game
        while game.agents and any(game.last(observe=False)[2:4]):
            game.step(None)

    def _raw_observation(self, agent: str) -> Any:
        observation = self._game.observe(self._agents[agent])
        if isinstance(observation, dict):
            return observation.get("observation", observation)
        return observation

    def _legal(self, agent: str) -> list[int]:
        key = self._agents[agent]
        for holder in (self._game.observe(key), self._game.infos.get(key)):
            if isinstance(holder, dict) and "action_mask" in holder:
                return [int(action) for action in np.flatnonzero(holder["action_mask"])]
        return list(range(self._game.action_space(key).n))  # type: ignore[attr-defined]

    def _agent_info(self, agent: str) -> dict[str, Any]:
        legal = self._legal(agent) if self._is_to_move(agent) else ()
        score = (1 + float(np.sign(self._totals[agent]))) / 2 if self._has_left(agent) else 0
        moves = [as_pattern(self._moves[action]) for action in legal]
        return self._info("Win the game.", moves, self._valid[agent], score, self._views[agent])


def _show_numbers(observation: Any, agent: str) -> str:
    shown = observation if isinstance(observation, dict) else np.asarray(observation).tolist()
    return f"You are {agent}. You see {shown}"
