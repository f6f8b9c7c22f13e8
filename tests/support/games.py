"""PettingZoo games as a user would write them, with nothing of the hub's."""

import os

import pettingzoo
from gymnasium.spaces import Text
from pettingzoo import AECEnv, ParallelEnv


class Plain:
    metadata = {"name": "plain"}  # noqa: RUF012

    def observation_space(self, agent):
        return Text(99)

    action_space = observation_space


class Relay(Plain, AECEnv):
    """They speak in the order a b c a b a. `c` leaves after its turn, and `b` after its second.

    Each word pays the next in line its length.
    """

    possible_agents = ["a", "b", "c"]  # noqa: RUF012

    def __init__(self, tip=0):
        self.tip = tip  # which `a` gets when another leaves

    def reset(self, seed=None, options=None):
        self.agents, self.order, self.agent_selection = [*"abc"], [*"bcaba"], "a"
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "12")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "12")
        self.infos = {a: {"unpicklable": lambda: 0} for a in self.agents}

    def observe(self, agent):
        return f"{agent}, {len(self.order)} to go"

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent]:
            self._was_dead_step(action)
            if self.agents:
                self.rewards["a"] = self.tip
                self._accumulate_rewards()
            return
        if action == "crash":
            os._exit(1)
        self._clear_rewards()
        self.terminations[agent] = agent not in self.order
        if self.order:
            self.agent_selection = self.order.pop(0)
            self.rewards[self.agent_selection] = len(action)
        self._accumulate_rewards()
        self._deads_step_first()


class Race(Plain, ParallelEnv):
    """Agents 0 and 1 earn 1 for each `go`. 0 leaves after one round, and 1 never does."""

    possible_agents = [0, 1]  # noqa: RUF012

    def reset(self, seed=None, options=None):
        self.agents = [0, 1]
        return dict.fromkeys(self.agents, "ready"), {a: {} for a in self.agents}

    def step(self, actions):
        present, self.agents = self.agents, [1]
        seen = {a: f"you said {actions[a]}" for a in present}
        rewards = {a: float(actions[a] == "go") for a in present}
        no = dict.fromkeys(present, False)
        return seen, rewards, {a: a == 0 for a in present}, no, {a: {} for a in present}


pettingzoo.register("aec", "Relay-v0", Relay)
pettingzoo.register("parallel", "Race-v0", Race)
