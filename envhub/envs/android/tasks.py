"""The user's own tasks for a phone."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from envhub.errors import ConfigError
from envhub.io.tables import Row
from envhub.tools.tasks import (
    ANSWERS,
    QUESTIONS,
    Files,
    TableTasks,
    TaskFileLayout,
    listed_tasks,
    read_tasks,
)

TaskSource = Files | Sequence[Mapping[str, Any] | str]

_GOALS = ("instruction", "goal", *(name for name in QUESTIONS if name != "instruction"))
_KINDS_OF_TASKS = "tasks must be a file, a folder, or a list of dicts or of instructions"


def open_tasks(tasks: TaskSource, needs_answers: bool) -> TableTasks:
    """The tasks in files or in a list. Each row gets an `instruction`."""
    layout = TaskFileLayout(_with_answer if needs_answers else _with_instruction, _GOALS)
    if isinstance(tasks, str | os.PathLike | Mapping):
        return read_tasks(tasks, layout)
    if not isinstance(tasks, Iterable):
        raise ConfigError(_KINDS_OF_TASKS)
    return listed_tasks(tasks, layout.prepare, "android", _as_fields)


def _as_fields(task: object) -> Mapping[str, Any]:
    if not isinstance(task, Mapping | str):
        raise ConfigError(_KINDS_OF_TASKS)
    return {"instruction": task} if isinstance(task, str) else task


def _with_instruction(row: Row) -> Row:
    goal = row.need(*_GOALS)
    if isinstance(goal, list | dict):
        raise row.error("the instruction must be text")
    return row.with_fields(instruction=str(goal).strip())


def _with_answer(row: Row) -> Row:
    row = _with_instruction(row)
    if row.first(*ANSWERS) is None:
        raise row.error("nothing can judge this task: give it an `answer`, or give a reward=")
    return row
