"""`envhub/TeamHouse-v0`: several agents in one household, with one goal."""

import os
import re
from collections.abc import Mapping
from typing import Any

from pettingzoo import ParallelEnv

from envhub.actions import ActionSchema
from envhub.contract import Split
from envhub.envs.alfworld.env import choose_games
from envhub.envs.alfworld.files.official import task_type_of
from envhub.envs.alfworld.generated.layouts import Size
from envhub.envs.alfworld.world import commands, replies
from envhub.envs.alfworld.world.engine import admissible, apply, is_won
from envhub.envs.alfworld.world.expert import Knowledge, next_move
from envhub.envs.alfworld.world.game import NOTHING, Command, WorldState
from envhub.envs.alfworld.world.goals import TASK_TYPES
from envhub.envs.games.game import TextGame, quoted
from envhub.envs.task_types import TaskTypes, choose_types, narrowed
from envhub.errors import ConfigError, check_count

_SAY = re.compile(r"say ?\[(.*\S.*)\]", re.DOTALL)
_TEAM_TOOLS = (
    ActionSchema("say", "say[<text>]", "Tell your teammates something.", {"text": "A line."}),
    ActionSchema("leave", "leave", "Give up, and leave the task to the others.", {}),
)


class TeamHouse(TextGame, ParallelEnv[str, str, str]):
    """Each agent sees only what its own commands show, who is beside it, and what is said.

    When any of them reaches the goal, all who are still there get 1. A bad command costs the step.

    Args:
        num_agents: From 2 to 4.
        max_cycles: The limit on steps.
        data_dir: As for ALFWorld, and so are `task_types` and `size`.
    """

    simulated = cooperative = True
    guide = (
        f"{commands.GUIDE} Teammates work on the same task at the same time, and see other things "
        "than you. Use say[...] to share out the search and to report what you find."
    )

    def __init__(
        self,
        *,
        split: Split = "train",
        num_agents: int = 2,
        max_cycles: int = 50,
        data_dir: str | os.PathLike[str] | None = None,
        task_types: TaskTypes = None,
        size: Size | None = None,
        render_mode: None = None,
    ) -> None:
        check_count("num_agents", num_agents, 2, 4)
        check_count("max_cycles", max_cycles)
        super().__init__([f"agent_{number}" for number in range(num_agents)], split, render_mode)
        types = choose_types(task_types, TASK_TYPES)
        self.tasks = self._games = choose_games(data_dir, size, split, types)
        self.source = narrowed(self._games.source, task_types)
        self.max_cycles = max_cycles
        is_old = bool(self.tasks) and self._games.is_old_dialect(self.tasks[0])
        self.tools = (*(commands.OLD_TOOLS if is_old else commands.NEW_TOOLS), *_TEAM_TOOLS)

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, str], dict[str, dict[str, Any]]]:
        self._begin(seed, options)
        self._game = self._games.game(self._task)
        self._steps = 0
        self._won = False
        self._state = start = self._game.start
        self._bodies = dict.fromkeys(self.agents, (start.location, NOTHING))
        self._origins: dict[int, int] = {}  # of each object that is being carried
        opening = replies.introduction(self._game)
        team = ", ".join(self.agents)
        seen = {a: f"{opening}\n\nYou are {a}. The team is: {team}." for a in self.agents}
        return seen, {agent: self._describe(agent, True) for agent in self.agents}

    def step(self, actions: Mapping[str, str]) -> Any:
        present = [*self.agents]
        for agent in present or [""]:
            if present and agent not in actions:
                raise ConfigError(f"there is no action for {agent}")
            self._require_ready_for(actions.get(agent))
        legal = {agent: admissible(self._game, self._view(agent)) for agent in present}
        heard = dict[str, str]()
        own = dict[str, str]()
        valid = dict[str, bool]()
        first = self._steps % len(present)  # so that no agent always wins a race
        for agent in present[first:] + present[:first]:
            command = actions[agent].strip()
            own[agent], heard[agent] = self._carry_out(agent, command, command in legal[agent])
            valid[agent] = command in legal[agent] or bool(heard[agent])
        self._steps += 1
        stayed = [*self.agents]
        is_late = self._steps >= self.max_cycles
        ended = {agent: self._won or agent not in stayed for agent in present}
        seen = {agent: self._observe(agent, own[agent], heard) for agent in present}
        self.agents = [] if self._won or is_late else stayed
        rewards = {agent: float(self._won and agent in stayed) for agent in present}
        infos = {agent: self._describe(agent, valid[agent], rewards[agent]) for agent in present}
        return seen, rewards, ended, {a: is_late and not ended[a] for a in present}, infos

    def expert_action(self, agent: str) -> str:
        """It knows where everything is, and does not count on its teammates."""
        self._require_reset()
        move = next_move(self._game, Knowledge(state := self._view(agent)))
        return next(
            (text for text, m in admissible(self._game, state).items() if m == move), "look"
        )

    def _view(self, agent: str) -> WorldState:
        location, held = self._bodies[agent]
        return self._state._replace(location=location, held=held)

    def _carry_out(self, agent: str, command: str, was_legal: bool) -> tuple[str, str]:
        """What the agent is told, and what the others hear."""
        if command == "leave":
            if (held := self._bodies[agent][1]) != NOTHING:
                self._move(agent, Command("go", self._origins[held]))
                self._move(agent, Command("put", self._origins[held], held))
                self._won |= is_won(self._game, self._view(agent))
            self.agents.remove(agent)
            return "You leave.", f"{agent} has left."
        if said := _SAY.fullmatch(command[:10_000]):
            return "Your teammates hear you.", f"{agent} says: {quoted(said[1])}"
        if not was_legal:
            return replies.INVALID, ""
        if not (move := admissible(self._game, self._view(agent)).get(command)):
            return "A teammate got in your way.", ""
        self._move(agent, move)
        self._won |= is_won(self._game, self._view(agent))
        return replies.reply(self._game, self._view(agent), move), ""

    def _move(self, agent: str, move: Command) -> None:
        state = apply(self._game, self._view(agent), move)
        if move.verb == "take":  # it may be in several receptacles, and must not be taken twice
            self._origins[move.item] = move.receptacle
            rest = (tuple(item for item in there if item != move.item) for there in state.contents)
            state = state._replace(contents=tuple(rest))
        self._state = state
        self._bodies[agent] = (state.location, state.held)

    def _observe(self, agent: str, reply: str, heard: Mapping[str, str]) -> str:
        here = self._bodies[agent][0]
        beside = [a for a in self.agents if a != agent and self._bodies[a][0] == here]
        lines = [reply, *[f"Beside you: {', '.join(beside)}."] * bool(beside)]
        lines += [heard[other] for other in sorted(heard) if other != agent and heard[other]]
        return "\n".join(lines + ["The task is done."] * self._won)

    def _describe(self, agent: str, valid: bool, score: float = 0.0) -> dict[str, Any]:
        actions = [*sorted(admissible(self._game, self._view(agent))), "say[<text>]", "leave"]
        instruction = self._game.sentence.removeprefix(replies.TASK_PREFIX)
        state = self._view(agent)
        known = self._task, state[:-1], sorted(state.taken), self._bodies, self.agents
        info = self._info(instruction, actions * (agent in self.agents), valid, score, known)
        return info | {"task_type": task_type_of(self._task)}
