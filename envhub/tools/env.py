"""The environment in which an agent calls tools, and then hands in an answer."""

import copy
import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from typing import Any, Literal, Self, TypeVar

from envhub.contract import Split, TextEnv
from envhub.errors import ConfigError, EnvHubError, Failure, RewardBug
from envhub.io.tables import Row
from envhub.own_info import own_keys
from envhub.tools.attempt import Attempt, FinishedCall, said
from envhub.tools.calls import BadCall, check_length, read_step_calls
from envhub.tools.functions import Tool, tool
from envhub.tools.hooks import run_reward
from envhub.tools.mcp import MCPConnection, MCPServer
from envhub.tools.state.fixture import Fixture
from envhub.tools.tasks import ANSWERS, Tasks
from envhub.tools.toolbox import Toolbox, ToolResult
from envhub.validation import check, parse

_T = TypeVar("_T")

Servers = Sequence[MCPServer | Mapping[str, Any]]
RewardFunction = Callable[[Attempt], Any]

GUIDE = "Use the tools as you need them. Then hand in your answer, which ends the task."


def _answer(text: str, attempt: Attempt) -> None:
    """Hand in your final answer."""
    attempt.answer = text


ANSWER = tool(_answer, name="answer", timeout=None)


class ToolEnv(TextEnv):
    """An environment of tasks, tools and a reward function, which judges the agent's answer.

    The last step's reward is that function's result, and the score is the same, clipped to 0 to 1.
    If the function raises, the reward is 0, and `info["unreadable"]` says why.

    A row may have a `task_type`, and in `expert_actions` the actions that solve it.

    Args:
        final: The tool that ends an episode. It sets the attempt's `answer`.
        fixture: Sets each episode's state up, and tears it down.
    """

    guide = GUIDE
    returns_results = True
    _reward_works = False
    _episode_fields: tuple[str, ...] = ("_attempt", "_np_random", "fixture")  # a fork copies these

    def __init__(
        self,
        split: Split,
        tasks: Tasks,
        tools: Iterable[Tool | Callable[..., Any]],
        reward: RewardFunction,
        *,
        final: Tool | None = ANSWER,
        fixture: Fixture | None = None,
        mcp_servers: Servers = (),
        max_result_chars: int = 4_000,
    ) -> None:
        super().__init__(split)
        self.source = tasks.source
        self._tasks = tasks
        self.tasks = tasks.ids(split)
        self._reward = reward
        self._toolbox = Toolbox(tools, max_result_chars)
        self._final = final.name if final else None
        self.fixture = fixture or Fixture()
        self._connections: list[MCPConnection] = []
        if isinstance(mcp_servers, str | Mapping | MCPServer):
            raise ConfigError("mcp_servers is a list, even of one server")
        if mcp_servers:
            self.simulated = False
            self.forkable = False
        try:
            for server in mcp_servers:
                self._connections.append(MCPConnection(as_settings(MCPServer, server)))
                for entry in self._connections[-1].tools:
                    self._toolbox.add(entry)
            if final:
                self._toolbox.add(final, final=True)
        except BaseException:
            self.close()
            raise
        self.tools = self._toolbox.schemas
        self._actions = tuple(p for schema in self._toolbox.schemas for p in schema.patterns)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        self.end_episode()
        self._task = self.choose_task(options)
        row = self._tasks.row(self._task)
        self._attempt = Attempt(copy.deepcopy(row), row["instruction"])
        self._outcome: float | None = None
        self._failure: dict[str, str] = {}
        self.fixture.set_up(self._attempt, self._task)
        self._attempt.instruction = self._opening()
        self._attempt.transcript.append(said("user", self._attempt.instruction))
        return self._attempt.instruction, self._info(valid=True)

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        self._require_ready_for(action)
        if self._outcome is not None:
            return "The task is over.", 0.0, True, False, self._info(valid=False)
        try:
            check_length(action)
            results = self._run(action)
        except BadCall as error:
            results = [ToolResult(f"Error: {error}", valid=False)]
        if self._is_handed_in:
            self._outcome = self._score()
        observation = "\n\n".join(result.text for result in results)
        info = self._info(all(result.valid for result in results))
        return observation, self._outcome or 0.0, self._is_handed_in, False, info

    def expert_action(self) -> str:
        """The first action of the task's solution that has not been played."""
        script = self._solution()
        schemas = {schema.name: schema for schema in self._toolbox.schemas}
        calls = ((schemas[call.name], call.arguments) for call, _ in self._attempt.calls)
        played = {schema.action(**schema.named(arguments)) for schema, arguments in calls}
        return str(next((action for action in script if action not in played), script[-1]))

    @property
    def has_fixture(self) -> bool:
        return self.fixture.has_hooks

    @property
    def attempt(self) -> Attempt:
        """The attempt at the current task."""
        self._require_reset()
        return self._attempt

    def note_calls(self, calls: Iterable[FinishedCall]) -> None:
        """Add the calls of tools that the agent brought along to the attempt."""
        for finished in calls:
            self._attempt.transcript.append(finished.entry)
            if not finished.failed and finished.call.name != self._final:
                self._attempt.calls.append((finished.call, finished.result))

    def end_episode(self) -> None:
        """Tear the episode's state down. `reset` and `close` do this too."""
        self.fixture.tear_down()

    def close(self) -> None:
        for connection in self._connections:
            connection.close()
        self.end_episode()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = object.__new__(type(self))
        memo[id(self)] = twin
        episode = {name: vars(self).get(name) for name in self._episode_fields}
        vars(twin).update(vars(self) | copy.deepcopy(episode, memo), _connections=[])
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "tasks"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, tasks=state["_tasks"].ids(state["split"]))

    @property
    def _is_handed_in(self) -> bool:
        return any(call.name == self._final for call, _ in self._attempt.calls[-1:])

    def _opening(self) -> str:
        return self._attempt.instruction

    def _solution(self) -> list[Any]:
        script = self.attempt.task.get("expert_actions")
        if not (script and isinstance(script, list)):
            raise ConfigError(f"the task {self._task!r} has no solution, so there is no expert")
        return script

    def _run(self, action: str) -> list[ToolResult]:
        calls = read_step_calls(action)
        run = partial(self._toolbox.call, attempt=self._attempt, caller=self.fixture.call)
        return [run(call) for call in calls if not self._is_handed_in]

    def _score(self) -> float:
        try:
            return self._judge(self._attempt)
        except Failure as failure:
            self._failure = {"unreadable": str(failure)}
            if failure.traceback and not self._reads_some_answer(failure):
                self._failure["traceback"] = failure.traceback
            return 0.0

    def _judge(self, attempt: Attempt) -> float:
        inner = getattr(self._reward, "func", self._reward)
        name = getattr(inner, "__name__", type(inner).__name__)
        who = f"on task {self._task!r}, the reward function {name}"
        reward = run_reward(who, self.fixture.call, partial(self._reward, attempt))
        self._reward_works = True
        return reward

    def _reads_some_answer(self, failure: Failure) -> bool:
        """Whether the reward has judged an earlier answer, or judges the one that the task has."""
        attempt = self._attempt
        expected = Row(attempt.task, "the task").first(*ANSWERS)
        expected = next(iter(expected), None) if isinstance(expected, list) else expected
        if expected is None:
            return self._reward_works
        is_one_answer = self._final and len(self.tools) == 1  # with tools, more may be due
        if attempt.answer == str(expected) and is_one_answer:
            raise RewardBug(f"{failure}, on the task's own answer\n{failure.traceback}")
        if not self._reward_works:
            with suppress(EnvHubError):
                self._judge(replace(attempt, answer=str(expected), info={**attempt.info}))
        return self._reward_works

    def _history(self) -> list[Any]:
        """What tells this state from the task's others."""
        return [(str(call), result) for call, result in self._attempt.calls]

    def _info(self, valid: bool) -> dict[str, Any]:
        attempt = self._attempt
        score = min(max(self._outcome or 0.0, 0.0), 1.0)
        history = ascii(self._history())
        task_type = attempt.task.get("task_type")
        return {
            "task": self._task,
            "source": self.source,
            "instruction": attempt.instruction,
            "actions": self._actions if self._outcome is None else (),
            "valid": valid,
            "score": score,
            "success": score == 1,
            "anchor": hashlib.blake2b(history.encode(), digest_size=8).hexdigest(),
            **({"task_type": str(task_type)} if task_type else {}),
            **self._failure,
            **own_keys(attempt.info),
        }


def as_settings(cls: type[_T], settings: _T | Mapping[str, Any] | None) -> _T:
    """An instance of the dataclass `cls`, from one or from the mapping that a YAML file gives."""
    if isinstance(settings, cls):
        return settings
    where = f"the settings of {cls.__name__}"
    arguments = parse(dict[str, Any] | None, settings, where, error=ConfigError) or {}
    names = tuple(field.name for field in fields(cls))  # type: ignore[arg-type]
    for name in arguments:
        check(f"each of {where}", name, Literal[names])
    return cls(**arguments)
