"""The tasks of a tool environment: rows with ids, in splits."""

import bisect
import hashlib
import heapq
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

from envhub.contract import Split
from envhub.errors import ConfigError, DataError
from envhub.io.shared_file import LongList
from envhub.io.tables import SUFFIXES, Row, digest_of, read_rows
from envhub.processes.sharing import shared
from envhub.registry.task_ids import TaskIds

Location = str | os.PathLike[str]
Files = Location | Mapping[str, Location]
"""A file, a folder, or either of those for each split."""

QUESTIONS = ("question", "prompt", "problem", "instruction", "task", "input", "query")
ANSWERS = ("answer", "target", "label", "expected")
_SKETCH = 1024
_IDS = ("id", "task_id", "unique_id", "_id")
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev"), "val")


class Tasks(Protocol):
    """Each row has the task in words under `instruction`."""

    @property
    def source(self) -> str: ...

    def ids(self, split: Split) -> Sequence[str]: ...

    def row(self, task: str) -> Row: ...


@dataclass(frozen=True)
class TaskFileLayout:
    """How a kind of file holds tasks.

    Attributes:
        prepare: Checks a row, and adds its `instruction`. It may also set its `split`.
        columns: One of these marks the header of a CSV file.
        skip: Files in a folder are left out if their path holds this.
    """

    prepare: Callable[[Row], Row]
    columns: tuple[str, ...] = QUESTIONS
    skip: str | None = None


class _Table(NamedTuple):
    """The rows are in the order of the ids of `all`."""

    source: str
    rows: LongList[Row]
    ids: Mapping[str, "_Listed"]


class TableTasks:
    """Rows by id. Those with no split of their own get one by a hash of their instruction."""

    def __init__(self, tables: Mapping[str, Iterable[Row]], source: str) -> None:
        self.source = source
        self._table = _index(tables, source)

    def ids(self, split: Split) -> Sequence[str]:
        return self._table.ids[split]

    def row(self, task: str) -> Row:
        row: Row = self._table.rows[self._table.ids["all"].index(task)]
        return row

    def __deepcopy__(self, memo: object) -> Self:
        return self


class FileTasks(TableTasks):
    """Use `read_tasks`. A pickle holds only the way to the files."""

    def __init__(
        self, data: Files, layout: TaskFileLayout, files: list[Path], table: _Table
    ) -> None:
        self._made_from = (data, layout)
        self.files = files
        self.source = table.source
        self._table = table

    def __reduce__(self) -> tuple[Any, ...]:
        return read_tasks, self._made_from


def read_tasks(data: Files, layout: TaskFileLayout) -> FileTasks:
    """The tasks in files. The instances of a pool share one reading, also across processes."""
    places = []
    for name, place in data.items() if isinstance(data, Mapping) else [(None, data)]:
        if name is not None and name not in _SPLITS:
            raise ConfigError(f"task files go under train, val or test, not {name!r}")
        if not isinstance(place, str | os.PathLike) or place == "":
            raise ConfigError(f"tasks are in a file or a folder, not in {place!r}")
        places.append((name, Path(place).expanduser().absolute()))
    files, table = shared((*places, layout), partial(_read_places, places, layout))
    return FileTasks(data, layout, files, table)


def listed_tasks(
    given: Iterable[Any], prepare: Callable[[Row], Row], source: str, check: Callable[[Any], Any]
) -> TableTasks:
    """The tasks in a user's list. `check` gives an entry's fields, or refuses it."""
    rows = (prepare(Row(check(entry), f"tasks[{number}]")) for number, entry in enumerate(given))
    build = partial(TableTasks, {"task": rows}, source)
    return shared((given.key, prepare, source), build) if isinstance(given, LongList) else build()


def _read_places(
    places: Iterable[tuple[str | None, Path]], layout: TaskFileLayout
) -> tuple[list[Path], _Table]:
    files: dict[Path, str | None] = {}
    for name, place in places:
        for file, split in _find_files(place, layout.skip).items():
            if file in files:
                raise ConfigError(f"{file} is given for two splits")
            files[file] = _SPLITS[name] if name else split
    if not files:
        raise ConfigError("no task files are given")
    stamps = tuple((s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, files))
    return [*files], _read(tuple(files.items()), layout, stamps)


@lru_cache(maxsize=8)
def _read(
    files: tuple[tuple[Path, str | None], ...], layout: TaskFileLayout, stamps: object
) -> _Table:
    """A process reads the files once, as long as their `stamps` stay the same."""
    root = Path(os.path.commonpath([file.parent for file, _ in files]))
    tables = {
        file.relative_to(root).as_posix(): _prepared(file, split, layout, len(files) == 1)
        for file, split in files
    }
    return _index(tables, files[0][0].name if len(files) == 1 else f"{root.name}/")


def _index(tables: Mapping[str, Iterable[Row]], source: str) -> _Table:
    if not (rows := _by_id(tables)):
        raise DataError(f"there are no tasks in {source}")
    splits = _assign_splits(rows)
    is_unsplit = not any(row.first("split") for row in rows.values())
    points = {_point(row["instruction"]) for row in rows.values()} if is_unsplit else ()
    sketch = [f"{int(point * 2**40):010x}" for point in heapq.nsmallest(_SKETCH, points)]
    facts = is_unsplit, digest_of(rows.values()), sketch
    ids = {
        name: _Listed([task for task in rows if name in (splits[task], "all")], *facts)
        for name in ("train", "val", "test", "all")
    }
    return _Table(source, LongList([*rows.values()]), ids)


def _find_files(place: Path, skip: str | None) -> dict[Path, str | None]:
    """Where some files of a folder are named for a split, the others hold no tasks."""
    if place.is_file():
        return {place: _split_named(place.name)}
    if not place.is_dir():
        raise DataError(f"there is no file or folder {place}")
    found = {}
    for file in sorted(place.rglob("*")):
        path = file.relative_to(place).as_posix()
        is_hidden = any(part.startswith((".", "~$")) for part in path.split("/"))
        if path.lower().endswith(SUFFIXES) and not is_hidden and not (skip and skip in path):
            found[file] = _split_named(path)
    if not found:
        raise DataError(f"{place} has no file that ends in {', '.join(SUFFIXES)}")
    return {file: split for file, split in found.items() if split} or found


def _split_named(path: str) -> str | None:
    words = re.findall("[a-z]+", path.lower())
    return next((_SPLITS[word] for word in reversed(words) if word in _SPLITS), None)


def _prepared(
    file: Path, split: str | None, layout: TaskFileLayout, is_alone: bool
) -> Iterator[Row]:
    for row in map(layout.prepare, read_rows(file, layout.columns)):
        own = str(row.first("split") or "").strip().lower()
        image = row.first("image")
        if split and not is_alone and _SPLITS.get(own, split) != split:
            raise row.error(f"its split is {own!r}, but its file is for {split!r}: change either")
        if isinstance(image, str) and os.path.isfile(file.parent / image):  # noqa: PTH113
            row = row.with_fields(image=str(file.parent / image))
        yield row.with_fields(split=split) if split and not own else row


def _by_id(tables: Mapping[str, Iterable[Row]]) -> dict[str, Row]:
    """A row's id is its own, with the file's name if files share ids; or else its number."""
    named: dict[tuple[str, str], Row] = {}
    for file, rows in tables.items():
        for number, row in enumerate(rows, 1):
            own = row.first(*_IDS)
            key = file, f"{file.partition('.')[0]}/{number}" if own is None else str(own).strip()
            if key in named:
                raise row.error(f"the id {key[1]!r} is taken, by {named[key].where}")
            named[key] = row
    clash = any(count > 1 for count in Counter(task for _, task in named).values())
    return {f"{file}/{task}" if clash else task: row for (file, task), row in named.items()}


def _assign_splits(rows: Mapping[str, Row]) -> dict[str, str]:
    """A held-out split that no row names takes a tenth of the rest, and at least one task."""
    splits = {}
    for task, row in rows.items():
        name = str(row.first("split") or "train").strip().lower()
        if name not in _SPLITS:
            raise row.error(f"split must be train, val or test, not {name!r}")
        splits[task] = _SPLITS[name]
    named = set(splits.values())
    points = {t: _point(rows[t]["instruction"]) for t, split in splits.items() if split == "train"}
    for split, start in {"test": 0.0, "val": 0.1}.items():
        if split in named:
            continue
        spare = {point for task, point in points.items() if splits[task] == "train"}
        chosen = {point for point in spare if start <= point < start + 0.1}
        if len(spare) > 1:
            chosen = (chosen or {min(spare)}) if chosen != spare else {min(spare)}
            splits |= {task: split for task, point in points.items() if point in chosen}
    return splits


def _point(text: str) -> float:
    digest = hashlib.sha256(ascii(text.split()).encode()).digest()
    return int.from_bytes(digest[:6]) / 2**48


class _Listed(TaskIds):
    """Searched by bisection, since each worker would need a whole copy of a dict."""

    def __init__(
        self, ids: Sequence[str], is_unsplit: bool, digest: str, sketch: list[str]
    ) -> None:
        self.is_unsplit = is_unsplit
        self.digest = digest
        self.sketch = sketch
        self._ids = LongList(ids)
        self._sorted_places = LongList(sorted(range(len(ids)), key=ids.__getitem__))

    def __len__(self) -> int:
        return len(self._ids)

    def _at(self, index: int) -> str:
        return str(self._ids[index])

    def _find(self, task: str) -> int | None:
        found = bisect.bisect_left(self._sorted_places, task, key=self._at)
        return self._sorted_places[found] if found < len(self) else None
