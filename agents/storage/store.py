"""Episodes in a SQLite file."""

import json
import os
import sqlite3
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from envhub.agents.records.codec import from_json, to_json
from envhub.agents.records.episodes import Episode
from envhub.agents.scoring.summaries import EpisodeCounts
from envhub.errors import DataError, describe
from envhub.images import Image
from envhub.io.sqlite import DatabaseFormat, prepare_to_write, when_free

FORMAT_VERSION = 2
"""Version 2 has the same tables as 1. Its episodes have fields that a reader of 1 would refuse."""

_ROWS_PER_READ = 256
_CHARS_PER_READ = 1 << 18
_T = TypeVar("_T")

_TABLES = """
CREATE TABLE IF NOT EXISTS episodes (
    id INTEGER PRIMARY KEY,
    phase TEXT NOT NULL,
    iteration INTEGER NOT NULL,
    env TEXT NOT NULL,
    task TEXT NOT NULL,
    source TEXT NOT NULL,
    termination TEXT NOT NULL,
    score REAL,
    success INTEGER NOT NULL,
    turns INTEGER NOT NULL,
    task_seed TEXT NOT NULL,
    seed TEXT NOT NULL,
    task_type TEXT NOT NULL,
    look_ahead TEXT NOT NULL,
    steps INTEGER NOT NULL,
    invalid INTEGER NOT NULL,
    repeated INTEGER NOT NULL,
    input_tokens INTEGER,
    output_tokens INTEGER,
    episode TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS images (
    digest TEXT PRIMARY KEY,
    media_type TEXT NOT NULL,
    data BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS by_iteration ON episodes (phase, iteration);
CREATE INDEX IF NOT EXISTS by_task ON episodes (task);
CREATE INDEX IF NOT EXISTS by_outcome ON episodes (success, termination, phase, iteration, task);
"""
_COLUMNS = (
    *("env", "task", "source", "termination", "score", "success", "turns"),
    *("task_seed", "seed", "task_type", "look_ahead", *EpisodeCounts._fields, "episode"),
)
_NAMES = ", ".join(_COLUMNS)
_VALUES = ", ".join("?" * len(_COLUMNS))
_FORMAT = DatabaseFormat("an episode store", b"EnvH", FORMAT_VERSION, _TABLES)


class StoreEntry(NamedTuple):
    """An episode with its id, phase and iteration in a store."""

    id: int
    phase: str
    iteration: int
    episode: Episode


class EpisodeStore:
    """A growing list of episodes in a SQLite file.

    Threads can share a store, and other processes can read the file while it is written.

    Args:
        path: The file.
        create: Create the file if it does not exist. Otherwise a missing file is an error.
        read_only: Reject every change.
        wait: Wait for another program that has locked the file. Otherwise a write then fails.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        create: bool = False,
        read_only: bool = False,
        wait: bool = True,
    ) -> None:
        self.path = Path(path).expanduser()
        self._lock = threading.RLock()
        self._wait = wait
        self._has_written = False
        if not create and not self.path.exists():
            raise DataError(f"there is no episode store at {self.path}")
        self._db = self._run(lambda: _FORMAT.connect(self.path, create, read_only))

    def add(
        self, episodes: Iterable[Episode], *, phase: str = "rollout", iteration: int = 0
    ) -> list[int]:
        """Append all of `episodes`, or on an error none of them. Returns their ids."""
        images = dict[str, Image]()
        rows = [(phase, iteration, *_columns(episode, images)) for episode in episodes]
        insert = f"INSERT INTO episodes (phase, iteration, {_NAMES}) VALUES (?, ?, {_VALUES})"
        return self._write(insert, rows, images)

    def get(self, number: int) -> StoreEntry | None:
        """The entry with this id, if there is one."""
        entry = next(self.entries(after=number - 1, limit=1), None) if 0 < number < 2**63 else None
        return entry if entry and entry.id == number else None

    def replace(self, number: int, episode: Episode) -> None:
        """Replace the episode that has this id."""
        update = f"UPDATE episodes SET ({_NAMES}) = ({_VALUES}) WHERE id = ?"
        images = dict[str, Image]()
        row = _columns(episode, images)
        self._write(update, [(*row, number)], images)

    def move(self, numbers: Iterable[int], target: "EpisodeStore") -> None:
        """Move the episodes with these ids to the end of `target`.

        They are deleted here once all are there. Their images stay, as others may show them too.
        """
        moved = []
        for entry in filter(None, map(self.get, numbers)):
            target.add([entry.episode], phase=entry.phase, iteration=entry.iteration)
            moved.append((entry.id,))
        self._write("DELETE FROM episodes WHERE id = ?", moved, {})

    def episodes(
        self, *, phase: str | None = None, iteration: int | None = None, task: str | None = None
    ) -> Iterator[Episode]:
        """The episodes that match every filter given, in the order in which they were added."""
        entries = self.entries(phase=phase, iteration=iteration, task=task)
        return (entry.episode for entry in entries)

    def entries(
        self,
        *,
        phase: str | None = None,
        iteration: int | None = None,
        task: str | None = None,
        after: int = 0,
        limit: int = sys.maxsize,
    ) -> Iterator[StoreEntry]:
        """Like `episodes`, as whole entries: at most `limit`, with ids above `after`."""
        wanted = {"phase": phase, "iteration": iteration, "task": task and _utf8(task)}
        filters = {column: value for column, value in wanted.items() if value is not None}
        conditions = "".join(f" AND {column} = :{column}" for column in filters)
        query = (
            "SELECT id, phase, iteration, episode FROM episodes "
            f"WHERE id > :last{conditions} ORDER BY id LIMIT :n"
        )
        last = after
        images = dict[str, Image]()
        while rows := self._first_rows(query, filters | {"last": last, "n": limit}):
            limit -= len(rows)
            for last, row_phase, row_iteration, text in rows:
                try:
                    data = json.loads(text)
                    # Neighbors often show the same images, so the last episode's are reused.
                    images = {d: images.get(d) or self._image(d) for d in data.get("images", ())}
                    episode = from_json(data, images.__getitem__)
                except (ValueError, LookupError, TypeError, AttributeError) as error:
                    cause = describe(error)
                    raise DataError(f"{self.path}: episode {last} is damaged ({cause})") from error
                yield StoreEntry(last, row_phase, row_iteration, episode)

    def query(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        """The rows of a statement. Reading columns is far faster than decoding whole episodes."""
        return self._run(lambda: self._db.execute(sql, values).fetchall())

    def transact(self, work: Callable[[], _T]) -> _T:
        """Run `work`, which uses this store, as one transaction that keeps other writers out."""

        def run() -> _T:
            if self._db.in_transaction:
                return work()
            if not self._has_written:  # only now, so that opening a file leaves it as it is
                prepare_to_write(self._db, self.path)
                self._has_written = True
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                return work()

        return self._run(run, self._wait)

    def __len__(self) -> int:
        return int(self.query("SELECT count(*) FROM episodes")[0][0])

    def close(self) -> None:
        """Close the file."""
        with self._lock:
            if self._has_written:  # so that the file is whole by itself, even if others stay
                with suppress(sqlite3.Error):  # the log then keeps the rest
                    self._db.execute("PRAGMA wal_checkpoint(PASSIVE)")
            self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _write(
        self, sql: str, rows: Sequence[Sequence[object]], images: dict[str, Image]
    ) -> list[int]:
        """Keep `images` and run `sql` for each row, in one transaction. Returns the rows' ids."""
        image_rows = [(digest, _utf8(i.media_type), i.data) for digest, i in images.items()]

        def write() -> list[int]:
            if self._db.execute("PRAGMA user_version").fetchone()[0] < FORMAT_VERSION:
                self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            self._db.executemany("INSERT OR IGNORE INTO images VALUES (?,?,?)", image_rows)
            return [self._db.execute(sql, row).lastrowid or 0 for row in rows]

        return self.transact(write)

    def _first_rows(self, query: str, values: dict[str, Any]) -> list[Any]:
        """The query's first rows. Reads are short, so a slow reader holds no lock."""

        def read() -> list[Any]:
            rows = []
            size = 0
            with closing(self._db.execute(query, values)) as cursor:
                for row in cursor:
                    rows.append(row)
                    size += len(row[-1])
                    if len(rows) == _ROWS_PER_READ or size >= _CHARS_PER_READ:
                        break
            return rows

        return self._run(read)

    def _image(self, digest: str) -> Image:
        rows = self.query("SELECT data, media_type FROM images WHERE digest = ?", [digest])
        if not rows:
            raise LookupError(f"its image {digest} is missing")
        return Image(*rows[0])

    def _run(self, work: Callable[[], _T], wait: bool = True) -> _T:
        try:
            with self._lock:
                return when_free(self.path, work, wait)
        except (sqlite3.Error, OSError) as error:
            raise DataError(f"can't use {self.path} as an episode store: {error}") from error


def _columns(episode: Episode, images: dict[str, Image]) -> tuple[object, ...]:
    """An episode's row. It refers to its images by their digests, and adds them to `images`."""

    def refer(image: Image) -> str:
        digest = image.digest
        images[digest] = image
        return digest

    return (
        *map(_utf8, (episode.task.env, episode.task.id, episode.source)),
        *(episode.termination, episode.score, episode.success, len(episode.turns)),
        *map(str, (episode.task.seed, episode.seed)),  # they may overflow SQLite's integers
        *map(_utf8, (episode.task_type, episode.look_ahead)),
        *EpisodeCounts.of(episode),
        json.dumps(to_json(episode, refer), separators=(",", ":")),
    )


def _utf8(text: str) -> str:
    """SQLite refuses lone surrogates. The `episode` column keeps the exact text."""
    return text.encode("utf-8", "backslashreplace").decode()
