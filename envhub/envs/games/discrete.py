"""A text view and text moves for any turn-based PettingZoo game with discrete actions."""

import copy
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from pettingzoo import AECEnv

from envhub.actions import ActionSchema, as_pattern
from envhub.contract import Split
from envhub.envs.games.game import TurnBasedGame
from envhub.errors import ConfigError, check_count

View = Callable[[Any, str], str]
"""From an agent's observation and its name to text."""

Expert = Callable[[Any, random.Random], int]
"""From the observation of the agent that is to move to an action."""


class DiscreteAsText(TurnBasedGame):
    """An illegal move costs `illegal_cost`, and a random legal one is played in its place.

    An agent whose rewards in the game sum to above 0 has won, and scores 1. A sum of 0 scores 0.5.

    Args:
        game: It may give an `action_mask`, in its observations or its infos.
        view: Writes an observation, given without its mask. By default, as a list of numbers.
        moves: The text of each action. By default, its number.
        guide: The rules.
        expert: A scripted player.
        opening: How many moves are made at random before the agents take over.
    """

    def __init__(
        self,
        game: AECEnv[Any, Any, Any],
        view: View | None = None,
        moves: Sequence[str] | None = None,
        *,
        guide: str = "",
        expert: Expert | None = None,
        split: Split = "train",
        illegal_cost: float = 0.1,
        opening: int = 0,
        render_mode: None = None,
    ) -> None:
        if not isinstance(game, AECEnv):
            raise ConfigError("expected an AEC game: see pettingzoo.utils.parallel_to_aec")
        self._game = game
        self._view = view or _numbers
        self._expert = expert
        self._agents = {str(agent): agent for agent in game.possible_agents}
        super().__init__([*self._agents], split, illegal_cost, render_mode)
        check_count("opening", opening, 0)
        spaces: list[Any] = [*map(game.action_space, game.possible_agents)]
        if not all(isinstance(space, Discrete) and not space.start for space in spaces):
            raise ConfigError(f"the game's actions must be Discrete, from 0, not {spaces[0]}")
        count = max(int(space.n) for space in spaces)
        self._moves = [*map(str, range(count) if moves is None else moves)]
        if not len(self._moves) == len({move.strip().casefold() for move in self._moves}) == count:
            raise ConfigError(f"moves must name each of the {count} actions, no two alike")
        self.guide = guide
        self._opening = opening
        self._played = list[int]()
        self.tools = [ActionSchema("move", "<move>", "Make a move.", {"move": "A legal move."})]

    def observe(self, agent: str) -> str:
        note = "That move was not legal, so a random one was made.\n" * (not self._valid[agent])
        return note + self._views[agent]

    def expert_action(self, agent: str) -> str:
        if not self._expert:
            raise ConfigError("this game has no expert")
        self._require_reset()
        return self._moves[self._expert(self._seen(agent), self._chance("expert", *self._played))]

    def close(self) -> None:
        self._game.close()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy of one of PettingZoo's games is a new one, so the moves are made again."""
        vars(self).update(state)
        if self._task:
            self._game = copy.deepcopy(self._game)
            self._game.reset(seed=self._seed)
            for action in self._played:
                self._game.step(action)
                self._dismiss_leavers()

    def _start(self) -> None:
        for attempt in range(100):
            self._game.reset(seed=self._seed)
            if len(self._game.agents) < len(self._agents):
                raise ConfigError("DiscreteAsText needs all of possible_agents in from the start")
            self._played, self._views, rng = [], dict[str, str](), self._chance("opening", attempt)
            self._totals = dict.fromkeys(self.agents, 0.0)
            while len(self._played) < self._opening and not self._has_any_left():
                self._played.append(rng.choice(self._legal(str(self._game.agent_selection))))
                self._game.step(self._played[-1])
            if not self._has_any_left():
                return self._take_stock()
        raise ConfigError(f"an opening of {self._opening} random moves ends this game: lower it")

    def _play(self, agent: str, action: str) -> bool:
        legal = self._legal(agent)
        meant = [n for n in legal if self._moves[n].strip().casefold() == action.casefold()]
        self._played.append(meant[0] if meant else self._chance(*self._played).choice(legal))
        self._game.step(self._played[-1])
        self._pay(self._game.rewards)
        self._take_stock()
        return bool(meant)

    def _pay(self, rewards: Mapping[Any, float]) -> None:
        for agent, reward in rewards.items():
            self.rewards[str(agent)] += float(reward)
            self._totals[str(agent)] += float(reward)

    def _take_stock(self) -> None:
        game = self._game
        for agent in game.agents:
            self._views[str(agent)] = self._view(self._seen(str(agent)), str(agent))
            self.terminations[str(agent)] = bool(game.terminations[agent])
            self.truncations[str(agent)] = bool(game.truncations[agent])
        before = dict(game._cumulative_rewards)
        self._dismiss_leavers()
        self._pay({a: total - before[a] for a, total in game._cumulative_rewards.items()})
        self._pass_to(str(game.agent_selection) if game.agents else self.agents[0])

    def _has_any_left(self) -> bool:
        return any([*self._game.terminations.values(), *self._game.truncations.values()])

    def _dismiss_leavers(self) -> None:
        game = self._game
        while game.agents and any(game.last(observe=False)[2:4]):
            game.step(None)

    def _seen(self, agent: str) -> Any:
        seen = self._game.observe(self._agents[agent])
        return seen["observation"] if isinstance(seen, dict) and "observation" in seen else seen

    def _legal(self, agent: str) -> list[int]:
        own = self._agents[agent]
        for holder in (self._game.observe(own), self._game.infos.get(own)):
            if isinstance(holder, dict) and "action_mask" in holder:
                return [*map(int, np.flatnonzero(holder["action_mask"]))]
        return [*range(self._game.action_space(own).n)]  # type: ignore[attr-defined]

    def _describe(self, agent: str) -> dict[str, Any]:
        legal = self._legal(agent) if self._is_to_move(agent) else ()
        score = (1 + np.sign(self._totals[agent])) / 2 if self._has_left(agent) else 0
        moves = [as_pattern(self._moves[action]) for action in legal]
        return self._info(
            "Win the game.", moves, self._valid[agent], float(score), self._views[agent]
        )


def _numbers(observation: Any, agent: str) -> str:
    shown = observation if isinstance(observation, dict) else np.asarray(observation).tolist()
    return f"You are {agent}. You see {shown}"
