"""Generating tasks so that no content is in two splits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, TypeVar

from envhub.contract import Split
from envhub.io.tables import Row
from envhub.registry.task_ids import NumberedTasks, split_of

Fields = dict[str, Any]

_T = TypeVar("_T")
_TASKS_PER_TYPE = {"train": 10_000, "val": 200, "test": 200}


def draw_in_split(task: str, draw: Callable[[Random], _T | None], key: Callable[[_T], str]) -> _T:
    """The content of a task: the first draw whose `key` hashes to the task's split.

    The task's id seeds the draws. If an attempt fails, `draw` returns None and is called again.
    """
    rng = Random(task)
    split = task.partition("/")[0]
    while True:
        content = draw(rng)
        if content is not None and split_of(key(content)) == split:
            return content


@dataclass(frozen=True)
class GeneratedTasks:
    """The generated tasks of a tool environment.

    Attributes:
        generators: For each task type, a function that draws a task's fields. The field `key`,
            or else the instruction, decides the split.
    """

    generators: Mapping[str, Callable[[Random], Fields]]
    source: str = "generated"

    def ids(self, split: Split) -> Sequence[str]:
        return NumberedTasks(_TASKS_PER_TYPE, split, list(self.generators))

    def row(self, task: str) -> Row:
        task_type = task.split("/")[1]
        fields = draw_in_split(task, self.generators[task_type], _split_key)
        fields.pop("key", None)
        return Row(fields | {"task_type": task_type}, task)


def _split_key(fields: Fields) -> str:
    return str(fields.get("key", fields["instruction"]))
