"""Any AEC or parallel PettingZoo environment, played in rounds. Pools and seats both use it."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
from pettingzoo import AECEnv, ParallelEnv

from envhub.errors import ConfigError, Fault, require_finite
from envhub.own_info import portable_info

_FORWARDED = ("guide", "tools", "tasks", "split", "returns_results", "cooperative")


class GameRound(NamedTuple):
    """What has happened since the last round, by role. With nobody `acting`, the game is over.

    Attributes:
        views: The observation and the info of each role that acts, or has just left.
        left: For each role that has just left, whether it terminated or was truncated.
    """

    acting: tuple[str, ...]
    views: dict[str, tuple[Any, dict[str, Any]]]
    rewards: dict[str, float]
    left: dict[str, bool]


class RoundBasedGame(gym.Env[Any, Any]):
    """A PettingZoo game of either kind, in the shape that pools and workers take.

    `play` stands for Gymnasium's `step`, and itself takes the last steps of agents that have left.

    Args:
        max_turns: When an agent would move more often than this, all are truncated.

    Attributes:
        roles: The possible agents, as text.
    """

    def __init__(self, make: Callable[[], Any], max_turns: int | None = None) -> None:
        self.game = make()
        self._max_turns = max_turns
        if not isinstance(self.game, AECEnv | ParallelEnv):
            raise ConfigError(f"expected a PettingZoo environment, not {self.game!r:.100}")
        self._agents = {str(agent): agent for agent in getattr(self.game, "possible_agents", ())}
        if not self._agents:
            raise ConfigError(f"{type(self.game.unwrapped).__name__} must list its possible_agents")
        self.roles = tuple(self._agents)
        inner = self.game.unwrapped
        vars(self).update({n: getattr(inner, n) for n in _FORWARDED if hasattr(inner, n)})
        is_declared = vars(type(self.game)).get("simulated")  # by this very class, not a base
        self.is_simulated = bool(is_declared and getattr(inner, "simulated", False))

    def start(self, seed: int | None, options: dict[str, Any] | None) -> GameRound:
        """Reset the game, and return its first round."""
        started = self.game.reset(seed=seed, options=options)
        self._turns = Counter[str]()
        self._gone = set[str]()
        if isinstance(self.game, AECEnv):
            return self._next_turn({})
        return self._next_step(started[0], {}, {}, {}, started[1])

    def play(self, actions: Mapping[str, str]) -> GameRound:
        """Play an action for each role that is acting, and return the next round."""
        self._turns.update(actions.keys())
        if isinstance(self.game, ParallelEnv):
            by_agent = {self._agents[role]: action for role, action in actions.items()}
            return self._next_step(*self.game.step(by_agent))
        self.game.step(*actions.values())
        return self._next_turn(_rewards_by_role(self.game.rewards))

    def expert_action(self, role: str) -> str:
        expert = getattr(self.game.unwrapped, "expert_action", None)
        if not expert:
            raise ConfigError(f"{type(self.game.unwrapped).__name__} has no expert")
        return str(expert(self._agents[role]))

    def close(self) -> None:
        self.game.close()

    def _next_turn(self, rewards: dict[str, float]) -> GameRound:
        game = self.game
        views = {}
        left = {}

        def observe_agent(agent: Any) -> None:
            views[str(agent)] = _view(game.observe(agent), game.infos.get(agent))

        while game.agents:
            agent = game.agent_selection
            observe_agent(agent)
            if not (game.terminations[agent] or game.truncations[agent]):
                break
            if str(agent) in left:
                raise Fault(f"the game keeps {agent} after its last step: see _was_dead_step")
            left[str(agent)] = bool(game.terminations[agent])
            before = dict(game._cumulative_rewards)
            game.step(None)
            for role, total in game._cumulative_rewards.items():  # even this step may pay others
                if gain := require_finite("reward", total - before.get(role, 0)):
                    rewards[str(role)] = rewards.get(str(role), 0.0) + gain
        acting = (str(game.agent_selection),) if game.agents else ()
        if self._is_out_of_turns(acting):
            for agent in game.agents:
                observe_agent(agent)
            return GameRound((), views, rewards, left | dict.fromkeys(map(str, game.agents), False))
        return GameRound(acting, views, rewards, left)

    def _next_step(
        self, observations: Any, rewards: Any, terminated: Any, truncated: Any, infos: Any
    ) -> GameRound:
        done = (a for a in (*terminated, *truncated) if terminated.get(a) or truncated.get(a))
        left = {str(a): bool(terminated.get(a)) for a in done if str(a) not in self._gone}
        self._gone.update(left)
        acting = tuple(role for role in map(str, self.game.agents) if role not in self._gone)
        if missing := set(acting) - set(map(str, observations)):
            raise Fault(f"the game gave {min(missing)} no observation")
        if self._is_out_of_turns(acting):
            left |= dict.fromkeys(acting, False)
            acting = ()
        agents = {role: self._agents[role] for role in (*acting, *left) if role in self._agents}
        views = {role: _view(observations.get(a), infos.get(a)) for role, a in agents.items()}
        return GameRound(acting, views, _rewards_by_role(rewards), left)

    def _is_out_of_turns(self, acting: tuple[str, ...]) -> bool:
        if unknown := set(acting) - set(self.roles):
            raise ConfigError(f"the agent {min(unknown)} is not among the game's possible_agents")
        return any(self._turns[role] == self._max_turns for role in acting)


def _view(observation: Any, info: Mapping[str, Any] | None) -> tuple[Any, dict[str, Any]]:
    return "" if observation is None else observation, portable_info(info or {})


def _rewards_by_role(rewards: Mapping[Any, Any]) -> dict[str, float]:
    return {str(agent): require_finite("reward", value) for agent, value in rewards.items()}
