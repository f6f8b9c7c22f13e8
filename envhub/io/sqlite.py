"""Our SQLite files: the mark and the version that each carries, and sharing one with readers."""

import logging
import os
import re
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from envhub.errors import DataError

SIDE_FILES = ("-journal", "-wal", "-shm")
"""The endings of the files that SQLite keeps beside a database. They must move with it."""

_log = logging.getLogger(__name__)
_T = TypeVar("_T")
_BUSY_SECONDS = 0.25  # Python handles no signal while SQLite waits
_QUIET_SECONDS = 2.0
_LOG_BYTES_KEPT = 1 << 24
_MOUNTS = Path("/proc/self/mounts")
_NETWORK_TYPES = re.compile(
    r"nfs\d?|cifs|smb\w*|lustre|gpfs|ceph|beegfs|wekafs|panfs|afs|gfs2|ocfs2|pvfs2"
    r"|fuse\.(sshfs|glusterfs|ceph-fuse|juicefs|gcsfuse|s3fs|rclone|daos)"
)


class BusyError(DataError):
    """Another connection has locked the file."""


@dataclass(frozen=True)
class DatabaseFormat:
    """A kind of file: what messages call it, its four-byte mark, its version and its tables."""

    name: str
    mark: bytes
    version: int
    tables: str

    def connect(self, path: Path, create: bool, read_only: bool = False) -> sqlite3.Connection:
        """Open a file of this format and no newer version. `create` adds tables to an empty one."""
        path.parent.mkdir(parents=True, exist_ok=True)
        sealed = _is_sealed(path)
        address = _immutable(path) if sealed else path
        db = sqlite3.connect(address, _BUSY_SECONDS, check_same_thread=False, uri=sealed)
        try:
            # Unlike `mode=ro`, this can still read a file whose writer was killed in mid-write.
            db.execute(f"PRAGMA query_only = {int(read_only)}")
            when_free(path, lambda: self._check(db, path, create))
        except BaseException:
            db.close()
            raise
        return db

    def _check(self, db: sqlite3.Connection, path: Path, create: bool) -> None:
        mark = int.from_bytes(self.mark)
        if create and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            stamp = f"PRAGMA application_id = {mark}; PRAGMA user_version = {self.version};"
            prepare_to_write(db, path)
            with db:
                db.executescript(f"BEGIN IMMEDIATE; {self.tables} {stamp}")
        if db.execute("PRAGMA application_id").fetchone()[0] != mark:
            raise DataError(f"{path} is not {self.name}")
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > self.version:
            raise DataError(f"{path} has format {version}: upgrade EnvHub to open it")


def prepare_to_write(db: sqlite3.Connection, path: Path) -> None:
    """Switch the file to a write-ahead log, under which no reader holds up a writer.

    The log's index is in shared memory, which a reader on another machine would damage. So a file
    on a network file system has a rollback journal.
    """
    mode = "delete" if _is_on_network(path.resolve().parent) else "wal"
    if db.execute(f"PRAGMA journal_mode = {mode}").fetchone()[0] == "wal":
        db.execute("PRAGMA synchronous = NORMAL")  # a commit outlives a kill, and waits for no disk
        db.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES_KEPT}")


def when_free(path: Path, work: Callable[[], _T], wait: bool = True) -> _T:
    """Do `work` as soon as no lock on `path` is in its way. Without `wait`, raise `BusyError`."""
    warn_at = time.monotonic() + _QUIET_SECONDS
    while True:
        try:
            return work()
        except sqlite3.OperationalError as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_BUSY:
                raise
            if not wait:
                raise BusyError(f"another program has locked {path}") from error
        if time.monotonic() > warn_at:
            _log.warning("Waiting for another program to end its query or transaction on %s", path)
            warn_at = float("inf")
        time.sleep(0.01)


def is_database(path: Path) -> bool:
    """Whether `path` is a SQLite file.

    SQLite is asked, since opening and closing the file here would drop SQLite's locks on it.
    """
    try:
        if not path.is_file() or path.stat().st_size < 2:  # SQLite takes those for empty databases
            return False
        with closing(sqlite3.connect(_immutable(path), uri=True)) as db:
            db.execute("PRAGMA schema_version")
    except (OSError, sqlite3.Error) as error:
        return getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_CORRUPT
    return True


def _immutable(path: Path) -> str:
    return f"{path.absolute().as_uri()}?mode=ro&immutable=1"


def _is_sealed(path: Path) -> bool:
    """Whether the file is whole without its log, and this process may not start a log beside it."""
    real = path.resolve()
    if not real.is_file() or Path(f"{real}-wal").exists():
        return False
    if os.access(real, os.W_OK) and os.access(real.parent, os.W_OK):
        return False
    with real.open("rb") as file:
        return file.read(20)[18:] == b"\2\2"


@lru_cache
def _is_on_network(folder: Path) -> bool:
    types = dict[Path, str]()
    with suppress(OSError):  # only Linux has the list
        for line in os.fsdecode(_MOUNTS.read_bytes()).splitlines():
            _, escaped, file_system, *_ = line.split(" ")
            mount = re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), escaped)
            types[Path(mount)] = file_system
    nearest = next((types[place] for place in (folder, *folder.parents) if place in types), "")
    return bool(_NETWORK_TYPES.fullmatch(nearest))
