"""Generated tasks for tool environments, with no content in two splits."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from envhub.contract import Split
from envhub.io.tables import Row
from envhub.registry.task_ids import NumberedTasks, split_of

Fields = dict[str, Any]

_TASKS_OF_A_KIND = {"train": 10_000, "val": 200, "test": 200}


@dataclass(frozen=True)
class GeneratedTasks:
    """Each kind draws a task's fields. Its `key`, or else its instruction, decides the split."""

    kinds: Mapping[str, Callable[[random.Random], Fields]]
    source: str = "generated"

    def ids(self, split: Split) -> Sequence[str]:
        return NumberedTasks(_TASKS_OF_A_KIND, split, [*self.kinds])

    def row(self, task: str) -> Row:
        (split, kind, _) = task.split("/")
        rng = random.Random(task)
        while True:
            fields = self.kinds[kind](rng)
            if split_of(fields.pop("key", fields["instruction"])) == split:
                return Row(fields | {"task_type": kind}, task)
