"""An environment from a file of tasks, plain functions and a reward function."""

import os
import string
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym

from envhub.contract import Split
from envhub.errors import ConfigError
from envhub.io.shared_file import as_long_list
from envhub.io.tables import Row
from envhub.registry.plugins import release
from envhub.tools.calls import Call
from envhub.tools.env import GUIDE, RewardFunction, Servers, ToolEnv
from envhub.tools.functions import Tool, tool
from envhub.tools.matching import exact_match
from envhub.tools.tasks import ANSWERS, QUESTIONS, Files, TaskFileLayout, open_tasks
from envhub.validation import PositiveInt, check, parse, validated


@validated
def register_task(
    env_id: str,
    *,
    tasks: Files | Sequence[Mapping[str, Any]],
    tools: Iterable[Tool | Callable[..., Any]] = (),
    reward: RewardFunction = exact_match,
    prompt: str | None = None,
    guide: str = GUIDE,
    mcp_servers: Servers = (),
    max_steps: PositiveInt = 10,
    max_result_chars: int = 4_000,
    forkable: bool = False,
) -> None:
    """Register an environment. `gym.make` can replace `tasks`, `prompt`, `guide` and `mcp_servers`.

    Args:
        env_id: Such as `Stock-v0`.
        tasks: A JSONL, JSON, CSV or Parquet file; a folder of them; a file for each split; or rows.
        tools: Typed functions, or `Tool`s.
        reward: From an `Attempt` to a number, where 1 is success. It may be async.
        prompt: A template over the columns. By default, the question's column.
        guide: What the agent is told besides the tools' descriptions.
        mcp_servers: Servers whose tools are offered too.
        max_steps: The limit on calls, the answer included.
        max_result_chars: The middle of a longer result is left out.
        forkable: Promise that the tools keep no state but the attempt's, so that search and
            branching can copy an episode. With `mcp_servers`, no episode can be copied.
    """
    check("reward", reward, Callable)
    tools = parse(list[Any], tools, "tools", error=ConfigError)
    tools = [entry if isinstance(entry, Tool) else tool(entry) for entry in tools]
    if isinstance(tasks, str | os.PathLike):  # the process may change its folder later
        tasks = Path(tasks).expanduser().absolute()
    elif isinstance(tasks, Iterator):
        tasks = [*tasks]
    tasks = as_long_list(tasks)

    # A closure, since Gymnasium makes deep copies of registered arguments.
    def make(
        split: Split = "train",
        tasks: Files | Sequence[Mapping[str, Any]] = tasks,
        prompt: str | None = prompt,
        guide: str = guide,
        mcp_servers: Servers = mcp_servers,
    ) -> ToolEnv:
        prepare = _RowPreparer(prompt, needs_answer=reward is exact_match)
        rows = open_tasks(tasks, TaskFileLayout(prepare, prepare.columns), env_id)
        env = ToolEnv(
            split, rows, tools, reward, mcp_servers=mcp_servers, max_result_chars=max_result_chars
        )
        env.guide = guide
        env.forkable = forkable and not mcp_servers
        return env

    vars(make)["row_arguments"] = ("tasks",)
    release(env_id)
    try:
        gym.register(env_id, make, max_episode_steps=max_steps)  # type: ignore[arg-type]
    except gym.error.Error as error:
        raise ConfigError(f"can't register {env_id!r}: write an id like Stock-v0") from error


@dataclass(frozen=True)
class _RowPreparer:
    """Adds a row's `instruction` and `expert_actions`. It is hashable, as part of a cache key."""

    prompt: str | None
    needs_answer: bool

    @property
    def columns(self) -> tuple[str, ...]:
        if self.prompt is None:
            return QUESTIONS
        try:
            fields = [part[1] for part in string.Formatter().parse(self.prompt)]
        except ValueError as error:
            raise ConfigError(f"prompt is malformed ({error}): write other braces twice") from None
        return tuple(filter(None, fields))

    def __call__(self, row: Row) -> Row:
        if self.prompt is None:
            question = row.need(*QUESTIONS)
            first, *others = (name for name in QUESTIONS if row.first(name) is not None)
            if others and others != ["task"]:  # beside a question, that is its kind
                hint = f"{{{first}}} {{{others[0]}}}"
                raise row.error(
                    f"two columns could be the question: give a prompt, such as {hint!r}"
                )
            if isinstance(question, list | dict):
                raise row.error("the question must be text: give a prompt that picks it out")
            instruction = str(question).strip()
        else:
            try:
                instruction = self.prompt.format_map(row)
            except (LookupError, ValueError, TypeError, AttributeError) as error:
                raise row.error(f"prompt can't use {error}; the row has {[*row]}") from None
        row = row.with_fields(instruction=instruction)
        answer = row.need(*ANSWERS) if self.needs_answer else row.first(*ANSWERS)
        if answer is None or answer == [] or isinstance(row.get("expert_actions"), list):
            return row
        best = answer[0] if isinstance(answer, list) else answer
        return row.with_fields(expert_actions=[str(Call("answer", str(best)))])
