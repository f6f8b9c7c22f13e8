"""The math environment, and the layouts of GSM8K and MATH."""

import re
from typing import Any, Literal

from envhub.contract import Split
from envhub.envs.generated_tasks import GeneratedTasks
from envhub.envs.math.checking import is_right_for
from envhub.envs.math.generator import GENERATORS
from envhub.envs.task_types import TaskTypes, choose_types, narrowed_source
from envhub.errors import ConfigError
from envhub.extras import require_extra
from envhub.io.tables import Row
from envhub.tools import Attempt, Sandbox, calculator, tool
from envhub.tools.env import Servers, ToolEnv, as_settings
from envhub.tools.tasks import QUESTIONS, Files, TaskFileLayout, read_tasks
from envhub.validation import validated

_CALCULATOR = tool(calculator, timeout=None)


class MathEnv(ToolEnv):
    """Solve a problem, and hand in the result.

    Args:
        split: `train`, `val`, `test` or `all`.
        data_dir: A file or folder in the layout of GSM8K or MATH. By default, tasks are generated.
        task_types: Which types of task to generate. By default, all.
        python: Offer sandboxed Python too.
        sandbox: The settings of the sandbox that runs Python.
        mcp_servers: MCP servers whose tools are offered too.
    """

    guide = "Solve the problem. Hand in only the result, as a number or in LaTeX."
    simulated = True

    @validated
    def __init__(
        self,
        *,
        split: Split = "train",
        data_dir: Files | None = None,
        task_types: TaskTypes = None,
        python: bool = False,
        sandbox: Sandbox | dict[str, Any] | None = None,
        mcp_servers: Servers = (),
        render_mode: Literal[None] = None,
    ) -> None:
        require_extra("math", "envhub/Math-v0")
        if task_types is not None and data_dir is not None:
            raise ConfigError("task_types is for generated tasks: leave it or data_dir out")
        if sandbox is not None and not python:
            raise ConfigError("sandbox has no effect without python=True")
        chosen = {name: GENERATORS[name] for name in choose_types(task_types, GENERATORS)}
        generated = GeneratedTasks(chosen, narrowed_source("generated", task_types))
        tasks = generated if data_dir is None else read_tasks(data_dir, _LAYOUT)
        tools = [_CALCULATOR]
        if python:
            tools.append(tool(as_settings(Sandbox, sandbox).python, timeout=None))
            self.simulated = False
            self.forkable = True
        super().__init__(split, tasks, tools, _reward, mcp_servers=mcp_servers)


def _reward(attempt: Attempt) -> bool:
    return is_right_for(attempt.instruction, attempt.answer, attempt.task["answer"])


def _prepare(row: Row) -> Row:
    """A row as a task. GSM8K ends its `answer` with `#### 72`, and MATH boxes the result."""
    question = row.need(*QUESTIONS)
    text = str(row.need("answer", "solution"))
    if "####" in text:
        answer = text.rpartition("####")[2].strip()
    else:
        answer = _last_box(text) or (text.strip() if row.first("answer") is not None else "")
    if not answer and not re.search(r"\\boxed\{\s*\}", text):  # MATH has empty boxes, for "none"
        raise row.error("there is no result: put it in `answer`, after ####, or in \\boxed{}")
    return row.with_fields(
        instruction=str(question).strip(),
        answer=answer,
        task_type=row.first("task_type", "type", "subject"),
        expert_actions=[f"answer[{answer}]"],
    )


def _last_box(solution: str) -> str:
    boxes = list(re.finditer(r"\\(?:boxed|fbox)\s*(?:\{|([^$\s{]+))", solution))
    if not boxes:
        return ""
    if without_braces := boxes[-1][1]:
        return without_braces
    start = boxes[-1].end()
    depth = 1
    for mark in re.finditer(r"\\.|[{}]", solution[start:]):
        depth += {"{": 1, "}": -1}.get(mark[0], 0)
        if not depth:
            return solution[start : start + mark.start()].strip()
    return ""


_LAYOUT = TaskFileLayout(_prepare, skip="socratic")
