"""The user's own tasks for a phone."""

from collections.abc import Mapping, Sequence
from typing import Any

from envhub.io.tables import Row
from envhub.tools.tasks import ANSWERS, QUESTIONS, Files, TableTasks, TaskFileLayout, open_tasks

TaskSource = Files | Sequence[Mapping[str, Any] | str]

_GOALS = ("instruction", "goal", *(name for name in QUESTIONS if name != "instruction"))


def open_phone_tasks(tasks: TaskSource, needs_answers: bool) -> TableTasks:
    """The tasks in files or in a list. Each row gets an `instruction`."""
    layout = TaskFileLayout(_with_answer if needs_answers else _with_instruction, _GOALS)
    return open_tasks(tasks, layout, "android", text_column="instruction")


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
