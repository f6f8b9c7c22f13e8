"""`envhub/TeamHouse-v0`: several agents in one household, with one goal."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from annotated_types import Interval
from pettingzoo import ParallelEnv

from envhub.actions import ActionSchema
from envhub.contract import Split
from envhub.envs.alfworld.env import choose_games
from envhub.envs.alfworld.files.official import task_type_of
from envhub.envs.alfworld.generated.floor_plans import HouseholdSize
from envhub.envs.alfworld.world import commands, replies
from envhub.envs.alfworld.world.engine import admissible, apply, is_won
from envhub.envs.alfworld.world.expert import Knowledge, expert_text
from envhub.envs.alfworld.world.game import NOTHING, Command, WorldState
from envhub.envs.games.game import TextGame, quoted
from envhub.envs.task_types import TaskTypes, narrowed_source
from envhub.errors import ConfigError
from envhub.validation import PositiveInt, validated

_SAY = re.compile(r"say ?\[(.*\S.*)\]", re.DOTALL)
_TEAM_TOOLS = (
    ActionSchema("say", "say[<text>]", "Tell your teammates something.", {"text": "A line."}),
    ActionSchema("leave", "leave", "Give up, and leave the task to the others.", {}),
)


class TeamHouse(TextGame, ParallelEnv[str, str, str]):
    """An ALFWorld game in which a team acts at once. A win gives 1 to all who have not left.

    Each agent sees only what its own commands show, who is beside it, and what is said.

    Args:
        num_agents: The size of the team, from 2 to 4.
        max_cycles: The limit on steps.
        data_dir: As in `ALFWorldEnv`, like `task_types` and `size`.
    """

    simulated = True
    cooperative = True
    guide = (
        f"{commands.GUIDE} Teammates work on the same task at the same time, and see other things "
        "than you. Use say[...] to share out the search and to report what you find."
    )

    @validated
    def __init__(
        self,
        *,
        split: Split = "train",
        num_agents: Annotated[int, Interval(ge=2, le=4)] = 2,
        max_cycles: PositiveInt = 50,
        data_dir: str | os.PathLike[str] | None = None,
        task_types: TaskTypes = None,
        size: HouseholdSize | None = None,
        render_mode: Literal[None] = None,
    ) -> None:
        super().__init__([f"agent_{number}" for number in range(num_agents)], split)
        self.tasks = self._games = choose_games(data_dir, size, split, task_types)
        self.source = narrowed_source(self._games.source, task_types)
        self.max_cycles = max_cycles
        old_dialect = bool(self.tasks) and self._games.is_old_dialect(self.tasks[0])
        self.tools = (*commands.tools(old_dialect), *_TEAM_TOOLS)

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, str], dict[str, dict[str, Any]]]:
        self._begin(seed, options)
        self._game = self._games.game(self._task)
        self._steps = 0
        self._won = False
        self._state = self._game.start
        self._bodies = dict.fromkeys(self.agents, (self._state.location, NOTHING))  # (place, held)
        self._origins: dict[int, int] = {}  # the receptacle that each carried object came from
        opening = replies.introduction(self._game)
        team = ", ".join(self.agents)
        observations = {a: f"{opening}\n\nYou are {a}. The team is: {team}." for a in self.agents}
        return observations, {agent: self._agent_info(agent, True) for agent in self.agents}

    def step(self, actions: Mapping[str, str]) -> Any:
        self._require_running()
        present = list(self.agents)
        for agent in present:
            if agent not in actions:
                raise ConfigError(f"there is no action for {agent}")
            self._require_ready_for(actions[agent])
        legal = {agent: actions[agent].strip() in self._admissible(agent) for agent in present}
        answers: dict[str, str] = {}
        messages: dict[str, str] = {}
        first = self._steps % len(present)  # so that no agent always wins a race
        for agent in present[first:] + present[:first]:
            answers[agent], messages[agent] = self._act(agent, actions[agent].strip(), legal[agent])
        self._steps += 1
        is_late = self._steps >= self.max_cycles
        observations = {a: self._observe(a, answers[a], messages) for a in present}
        rewards = {a: float(self._won and a in self.agents) for a in present}
        terminated = {a: self._won or a not in self.agents for a in present}
        truncated = {a: is_late and not terminated[a] for a in present}
        if self._won or is_late:
            self.agents = []
        infos = {a: self._agent_info(a, legal[a] or bool(messages[a]), rewards[a]) for a in present}
        return observations, rewards, terminated, truncated, infos

    def expert_action(self, agent: str) -> str:
        """The next action of a player who knows where everything is, and works alone."""
        self._require_reset()
        return expert_text(self._game, Knowledge(self._state_of(agent)), self._admissible(agent))

    def _state_of(self, agent: str) -> WorldState:
        location, held = self._bodies[agent]
        return self._state._replace(location=location, held=held)

    def _admissible(self, agent: str) -> dict[str, Command]:
        return admissible(self._game, self._state_of(agent))

    def _act(self, agent: str, action: str, was_legal: bool) -> tuple[str, str]:
        """Carry out an action. Returns what the agent is told, and what the others hear."""
        if action == "leave":
            _, held = self._bodies[agent]
            if held != NOTHING:
                self._apply(agent, Command("go", self._origins[held]))
                self._apply(agent, Command("put", self._origins[held], held))
                self._won |= is_won(self._game, self._state_of(agent))
            self.agents.remove(agent)
            return "You leave.", f"{agent} has left."
        if speech := _SAY.fullmatch(action[:10_000]):
            return "Your teammates hear you.", f"{agent} says: {quoted(speech[1])}"
        if not was_legal:
            return replies.INVALID, ""
        command = self._admissible(agent).get(action)
        if command is None:
            return "A teammate got in your way.", ""
        self._apply(agent, command)
        self._won |= is_won(self._game, self._state_of(agent))
        return replies.reply(self._game, self._state_of(agent), command), ""

    def _apply(self, agent: str, command: Command) -> None:
        state = apply(self._game, self._state_of(agent), command)
        if command.verb == "take":  # it may be in several receptacles, and must not be taken twice
            self._origins[command.item] = command.receptacle
            rest = (tuple(o for o in objects if o != command.item) for objects in state.contents)
            state = state._replace(contents=tuple(rest))
        self._state = state
        self._bodies[agent] = (state.location, state.held)

    def _observe(self, agent: str, answer: str, messages: Mapping[str, str]) -> str:
        lines = [answer]
        here = self._bodies[agent][0]
        if beside := [a for a in self.agents if a != agent and self._bodies[a][0] == here]:
            lines.append(f"Beside you: {', '.join(beside)}.")
        lines += [text for speaker, text in sorted(messages.items()) if text and speaker != agent]
        if self._won:
            lines.append("The task is done.")
        return "\n".join(lines)

    def _agent_info(self, agent: str, valid: bool, score: float = 0.0) -> dict[str, Any]:
        actions = []
        if agent in self.agents:
            actions = [*sorted(self._admissible(agent)), "say[<text>]", "leave"]
        instruction = self._game.sentence.removeprefix(replies.TASK_PREFIX)
        state = self._state_of(agent)
        known = self._task, state[:-1], sorted(state.taken), self._bodies, self.agents
        info = self._info(instruction, actions, valid, score, known)
        return info | {"task_type": task_type_of(self._task)}
