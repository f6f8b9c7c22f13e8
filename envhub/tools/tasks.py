"""The tasks of a tool environment: rows with ids, in splits."""

import bisect
import hashlib
import heapq
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from envhub.contract import Split
from envhub.errors import ConfigError, DataError
from envhub.io.shared_file import LongList
from envhub.io.tables import SUFFIXES, Row, digest_of, read_rows
from envhub.processes.sharing import shared
from envhub.registry.task_ids import TaskIds
from envhub.validation import parse

Location = str | os.PathLike[str]
Files = Location | Mapping[str, Location]
"""A file, a folder, or either of those for each split."""

QUESTIONS = ("question", "prompt", "problem", "instruction", "task", "input", "query")
ANSWERS = ("answer", "target", "label", "expected")
_SKETCH_SIZE = 1024
_IDS = ("id", "task_id", "unique_id", "_id")
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev"), "val")


Identity = Callable[[Row], str]


def by_instruction(row: Row) -> str:
    return str(row["instruction"])


def by_content(row: Row) -> str:
    """All the row's values but its id, whatever the order of its columns."""
    return " ".join(str(row[name]) for name in sorted(row) if name not in _IDS)


class Tasks(Protocol):
    """A source of tasks: ids by split, and for each id a row that has an `instruction`."""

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
        identity: Gives the text by which a row's split is chosen, if it names none.
    """

    prepare: Callable[[Row], Row]
    columns: tuple[str, ...] = QUESTIONS
    skip: str | None = None
    identity: Identity = by_instruction


class _TaskTable(NamedTuple):
    """Rows, and their ids by split. The rows are in the order of the ids of `all`."""

    source: str
    rows: LongList[Row]
    ids: Mapping[str, "_RowIds"]


class TableTasks:
    """Rows by id. Those with no split of their own get one by a hash of their `identity`."""

    def __init__(
        self,
        tables: Mapping[str, Iterable[Row]],
        source: str,
        identity: Identity = by_instruction,
    ) -> None:
        self.source = source
        self._table = _index(tables, source, identity)

    def ids(self, split: Split) -> Sequence[str]:
        return self._table.ids[split]

    def row(self, task: str) -> Row:
        row: Row = self._table.rows[self._table.ids["all"].index(task)]
        return row


class FileTasks(TableTasks):
    """The tasks that `read_tasks` found. A pickle of them holds only the paths of the files."""

    def __init__(
        self, data: Files, layout: TaskFileLayout, files: list[Path], table: _TaskTable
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


def open_tasks(
    tasks: object, layout: TaskFileLayout, source: str, text_column: str = ""
) -> TableTasks:
    """The tasks in a user's files or list. With `text_column`, a list may hold plain strings."""
    if isinstance(tasks, str | os.PathLike | Mapping):
        return read_tasks(tasks, layout)
    if not isinstance(tasks, Iterable):
        raise ConfigError("tasks must be a file, a folder, a file per split, or a list of dicts")

    def row(number: int, entry: object) -> Row:
        entry = {text_column: entry} if text_column and isinstance(entry, str) else entry
        fields = parse(dict[Any, Any], entry, "each of the tasks", error=ConfigError)
        return layout.prepare(Row(fields, f"tasks[{number}]"))

    build = partial(TableTasks, {"task": starmap(row, enumerate(tasks))}, source, layout.identity)
    return shared((tasks.key, layout, source), build) if isinstance(tasks, LongList) else build()


def _read_places(
    places: Iterable[tuple[str | None, Path]], layout: TaskFileLayout
) -> tuple[list[Path], _TaskTable]:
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
) -> _TaskTable:
    """The tasks in `files`. A process reads them once, as long as their `stamps` stay the same."""
    root = Path(os.path.commonpath([file.parent for file, _ in files]))
    tables = {
        file.relative_to(root).as_posix(): _prepared(file, split, layout, len(files) == 1)
        for file, split in files
    }
    source = files[0][0].name if len(files) == 1 else f"{root.name}/"
    return _index(tables, source, layout.identity)


def _index(tables: Mapping[str, Iterable[Row]], source: str, identity: Identity) -> _TaskTable:
    rows = _by_id(tables)
    if not rows:
        raise DataError(f"there are no tasks in {source}")
    splits = {task: _named_split(row) for task, row in rows.items()}
    hashes = {task: _hash(identity(rows[task])) for task in rows if splits[task] == "train"}
    splits = _with_held_out(splits, hashes)
    is_unsplit = not any(row.first("split") for row in rows.values())
    lowest = heapq.nsmallest(_SKETCH_SIZE, set(hashes.values())) if is_unsplit else []
    sketch = [f"{int(value * 2**40):010x}" for value in lowest]
    facts = is_unsplit, digest_of(rows.values()), sketch
    ids = {
        name: _RowIds([task for task in rows if name in (splits[task], "all")], *facts)
        for name in ("train", "val", "test", "all")
    }
    return _TaskTable(source, LongList([*rows.values()]), ids)


def _find_files(place: Path, skip: str | None) -> dict[Path, str | None]:
    """Task files, each with the split that its path names. If any names one, only those count."""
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
        row_split = str(row.first("split") or "").strip().lower()
        image = row.first("image")
        if split and not is_alone and _SPLITS.get(row_split, split) != split:
            raise row.error(f"its split is {row_split!r}, but its file's is {split!r}: change one")
        if isinstance(image, str) and os.path.isfile(file.parent / image):  # noqa: PTH113
            row = row.with_fields(image=str(file.parent / image))
        yield row.with_fields(split=split) if split and not row_split else row


def _by_id(tables: Mapping[str, Iterable[Row]]) -> dict[str, Row]:
    """The rows by id: their own, with the file's name if files share ids, or else their number."""
    named: dict[tuple[str, str], Row] = {}
    for file, rows in tables.items():
        for number, row in enumerate(rows, 1):
            row_id = row.first(*_IDS)
            task = f"{file.partition('.')[0]}/{number}" if row_id is None else str(row_id).strip()
            if (file, task) in named:
                raise row.error(f"the id {task!r} is taken, by {named[file, task].where}")
            named[file, task] = row
    clash = len({task for _, task in named}) < len(named)
    return {f"{file}/{task}" if clash else task: row for (file, task), row in named.items()}


def _named_split(row: Row) -> str:
    name = str(row.first("split") or "train").strip().lower()
    if name not in _SPLITS:
        raise row.error(f"split must be train, val or test, not {name!r}")
    return _SPLITS[name]


def _with_held_out(splits: dict[str, str], hashes: Mapping[str, float]) -> dict[str, str]:
    """Fill each held-out split that no row names with a tenth of `train`, and at least one task."""
    for split, start in {"test": 0.0, "val": 0.1}.items():
        spare = {value for task, value in hashes.items() if splits[task] == "train"}
        if len(spare) > 1 and split not in splits.values():
            chosen = {value for value in spare if start <= value < start + 0.1}
            if not chosen or chosen == spare:
                chosen = {min(spare)}
            splits = splits | {task: split for task, value in hashes.items() if value in chosen}
    return splits


def _hash(text: str) -> float:
    """A number from 0 to 1 that depends only on the text's words."""
    digest = hashlib.sha256(ascii(text.split()).encode()).digest()
    return int.from_bytes(digest[:6]) / 2**48


class _RowIds(TaskIds):
    """The ids of rows. They are searched by bisection, as each worker would copy a dict whole."""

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
