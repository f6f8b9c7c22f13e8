"""Which split a task is in, and sequences of ids that cost nothing to hold, copy or search."""

import zlib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Self, overload

from envhub.contract import Split

_SPLIT_BY_HASH = ("test", "val", *["train"] * 8)


def split_of(content: str) -> str:
    """The split that generated content belongs to."""
    return _SPLIT_BY_HASH[zlib.crc32(content.encode()) % len(_SPLIT_BY_HASH)]


class TaskIds(Sequence[str]):
    """A read-only sequence of task ids. A subclass defines `__len__`, `_at` and `_find`."""

    is_unsplit = False
    """Whether the ids are of a user's rows, none of which names a split."""

    digest = ""
    """For a user's rows, a digest of what they hold, whichever file they are in."""

    sketch: Sequence[str] = ()
    """The lowest hashes of their questions, in order. Files with common questions share some."""

    @abstractmethod
    def _at(self, index: int) -> str:
        """The id at an index from 0 to below the length."""

    @abstractmethod
    def _find(self, task: str) -> int | None:
        """The only index at which `task` may be."""

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [self._at(place) for place in range(len(self))[index]]
        return self._at(range(len(self))[index])

    def index(self, task: object, start: int = 0, stop: int | None = None) -> int:
        place = self._find(task) if isinstance(task, str) else None
        if place is None or place not in range(len(self))[start:stop] or self._at(place) != task:
            raise ValueError(f"{task!r} is not a task of this split")
        return place

    def __contains__(self, task: object) -> bool:
        try:
            self.index(task)
        except ValueError:
            return False
        return True

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TaskIds | list | tuple):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<{len(self):,} task ids: {', '.join(self[:3])}{', ...' if len(self) > 3 else ''}>"


class NumberedTasks(TaskIds):
    """The ids of generated tasks: `<split>/<number>`, or `<split>/<kind>/<number>`.

    Args:
        counts: How many tasks of each kind each split has.
        split: Which of them to list.
        kinds: They take turns, so that any stretch of the ids has all of them.
    """

    def __init__(self, counts: Mapping[str, int], split: Split, kinds: Sequence[str] = ()) -> None:
        self._blocks = [
            ([f"{name}/{kind}" for kind in kinds] or [name], count)
            for name, count in counts.items()
            if split in (name, "all")
        ]

    def __len__(self) -> int:
        return sum(len(prefixes) * count for prefixes, count in self._blocks)

    def _at(self, index: int) -> str:
        for prefixes, count in self._blocks:
            number, turn = divmod(index, len(prefixes))
            if number < count:
                break
            index -= len(prefixes) * count
        return f"{prefixes[turn]}/{number}"

    def _find(self, task: str) -> int | None:
        prefix, _, digits = task.rpartition("/")
        start = 0
        number = as_number(digits)
        for prefixes, count in self._blocks:
            if prefix in prefixes and number is not None:
                return start + number * len(prefixes) + prefixes.index(prefix)
            start += len(prefixes) * count
        return None


def as_number(text: str) -> int | None:
    """The value of a string of digits that fits 64 bits."""
    return int(text) if text.isdecimal() and len(text) < 19 else None
