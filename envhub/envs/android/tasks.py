"""The user's own tasks for a phone, and the functions that set them up and judge them."""

import os
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from envhub.errors import ConfigError, Fault, ModelError, describe
from envhub.rows import Row
from envhub.tools.tasks import ANSWERS, QUESTIONS, Files, Layout, TableTasks, read_tasks
from envhub.tools.waiting import call_within

Function = Callable[..., Any] | str
"""Or where it is, as `module:name`, for configs."""

TaskSource = Files | Sequence[Mapping[str, Any] | str]

_GOALS = ("instruction", "goal", *(name for name in QUESTIONS if name != "instruction"))


def open_tasks(tasks: TaskSource, needs_answers: bool) -> TableTasks:
    layout = Layout(_with_answer if needs_answers else _with_instruction, _GOALS)
    if isinstance(tasks, str | os.PathLike | Mapping):
        return read_tasks(tasks, layout)
    if not isinstance(tasks, Iterable) or not all(isinstance(t, Mapping | str) for t in tasks):
        raise ConfigError("tasks must be a file, a folder, or a list of dicts or of instructions")
    fields = ({"instruction": task} if isinstance(task, str) else task for task in tasks)
    rows = (layout.prepare(Row(row, f"tasks[{number}]")) for number, row in enumerate(fields))
    return TableTasks({"task": rows}, "android")


def find_function(argument: str, given: Any) -> Any:
    """None stays None."""
    try:
        found = pkgutil.resolve_name(given) if isinstance(given, str) else given
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"{argument}: can't import {given!r}: {describe(error)}") from error
    if found is not None and not callable(found):
        raise ConfigError(f"{argument} is a function, or its name as module:name, not {given!r}")
    return found


def run_function(who: str, function: Callable[..., Any], *arguments: object) -> Any:
    """It may be async. Its failure is not the agent's."""
    try:
        return call_within(partial(function, *arguments), None)
    except ModelError:
        raise
    except (Exception, SystemExit) as error:
        raise Fault(f"{who} raised {describe(error)}") from error


def _with_instruction(row: Row) -> Row:
    if isinstance(goal := row.need(*_GOALS), list | dict):
        raise row.error("the instruction must be text")
    return row.with_fields(instruction=str(goal).strip())


def _with_answer(row: Row) -> Row:
    row = _with_instruction(row)
    if row.first(*ANSWERS) is None:
        raise row.error("nothing can judge this task: give it an `answer`, or give a reward=")
    return row
