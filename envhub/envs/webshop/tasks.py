"""Which goals belong to a split."""

import bisect
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from envhub.contract import Split
from envhub.envs.webshop.content.catalogue import Catalogue, build_once
from envhub.envs.webshop.content.goals import GoalSet
from envhub.envs.webshop.expert import winnable
from envhub.io.cache import cache_entry
from envhub.registry.task_ids import TaskIds, as_number

SplitBy = Literal["goal", "product"]

_PAPER_SPLITS = {
    "test": slice(0, 500),
    "val": slice(500, 1500),
    "train": slice(1500, None),
    "all": slice(None),
}
_PRODUCT_SPLITS = {"test": [0], "val": [1], "train": [*range(2, 10)]}  # a product's rank, mod 10


class GoalIds(TaskIds):
    """The numbers of a split's goals, ascending, as strings that are made on demand."""

    def __init__(
        self,
        catalogue: Catalogue,
        goals: GoalSet,
        split: Split,
        split_by: SplitBy,
        winnable_only: bool,
    ) -> None:
        self._arguments = (catalogue, goals, split, split_by, winnable_only)
        everything = range(len(catalogue.goals[goals]))
        self._numbers: Sequence[int] = everything[_PAPER_SPLITS[split]]
        if split_by == "product" and split != "all":
            ranks = catalogue.goals[goals].product_ranks()
            self._numbers = np.flatnonzero(np.isin(ranks % 10, _PRODUCT_SPLITS[split])).data
        if winnable_only:
            numbers = np.asarray(self._numbers, np.intp)
            self._numbers = numbers[_winnable(catalogue, goals)[numbers]].data

    def __len__(self) -> int:
        return len(self._numbers)

    def rarity(self) -> NDArray[np.float64]:
        """The weight that the original gives each synthetic goal."""
        catalogue, goals, *_ = self._arguments
        return catalogue.goals[goals].rarity[np.asarray(self._numbers, np.intp)]

    def _at(self, index: int) -> str:
        return str(self._numbers[index])

    def _find(self, task: str) -> int | None:
        number = as_number(task)
        return None if number is None else bisect.bisect_left(self._numbers, number)

    def __reduce__(self) -> tuple[Any, ...]:
        return GoalIds, self._arguments


def _winnable(catalogue: Catalogue, name: GoalSet) -> NDArray[np.bool_]:
    """Which goals can be won. This takes minutes on the full catalog, so it joins the index."""
    goals = catalogue.goals[name]
    path = cache_entry("webshop", catalogue.folder.name, f"{name}.winnable")
    build_once(
        path,
        is_intact=lambda path: path.exists() and path.stat().st_size == len(goals),
        build=lambda draft: draft.write_bytes(goals.judge(winnable).tobytes()),
    )
    return np.fromfile(path, bool)
