"""The mark and the version that each of our SQLite files carries."""

import sqlite3
from dataclasses import dataclass
from pathlib import Path

from envhub.errors import DataError

_BUSY_SECONDS = 60.0


@dataclass(frozen=True)
class DatabaseFormat:
    """A kind of file: what messages call it, its four-byte mark, its version and its tables."""

    name: str
    mark: bytes
    version: int
    tables: str

    def connect(self, path: Path, create: bool, read_only: bool = False) -> sqlite3.Connection:
        """Refuses a file of another kind or a newer version. With `create`, fills an empty one."""
        path.parent.mkdir(parents=True, exist_ok=True)
        db = sqlite3.connect(path, _BUSY_SECONDS, check_same_thread=False)
        try:
            # Unlike `mode=ro`, this can still read a file whose writer was killed in mid-write.
            db.execute(f"PRAGMA query_only = {int(read_only)}")
            self._check(db, path, create)
        except BaseException:
            db.close()
            raise
        return db

    def _check(self, db: sqlite3.Connection, path: Path, create: bool) -> None:
        mark = int.from_bytes(self.mark)
        if create and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            stamp = f"PRAGMA application_id = {mark}; PRAGMA user_version = {self.version};"
            db.executescript(f"BEGIN IMMEDIATE; {self.tables} {stamp} COMMIT;")
        if db.execute("PRAGMA application_id").fetchone()[0] != mark:
            raise DataError(f"{path} is not {self.name}")
        if (version := db.execute("PRAGMA user_version").fetchone()[0]) > self.version:
            raise DataError(f"{path} has format {version}: upgrade EnvHub to open it")
