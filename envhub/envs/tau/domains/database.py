"""A database of JSON records, which copies a record only when it is changed."""

import copy
import json
from collections.abc import Mapping
from typing import Any, Self

Record = dict[str, Any]
Tables = Mapping[str, Mapping[str, Record]]


class Database:
    """Changed records, over tables that all episodes share and none changes.

    A tool writes to a `fork`, which then replaces the database. So a failed call changes nothing,
    and copies of an episode can share a database.
    """

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._changed: dict[tuple[str, str], Record] = {}
        self._own: set[tuple[str, str]] = set()

    def fork(self) -> Self:
        """A database with the same records, whose changes leave this one as it is."""
        fork = type(self)(self._tables)
        fork._changed = dict(self._changed)
        return fork

    def get(self, table: str, key: str) -> Record | None:
        """A record, only to be read."""
        return self._changed.get((table, key)) or self._tables[table].get(key)

    def table(self, table: str) -> dict[str, Record]:
        """All records of a table by their ids, only to be read."""
        changed = {key: record for (name, key), record in self._changed.items() if name == table}
        return {**self._tables[table], **changed}

    def edit(self, table: str, key: str) -> Record:
        """An existing record, to be changed in place."""
        if (table, key) not in self._own:
            self.put(table, key, copy.deepcopy(self.get(table, key) or {}))
        return self._changed[table, key]

    def put(self, table: str, key: str, record: Record) -> None:
        self._changed[table, key] = record
        self._own.add((table, key))

    def changes(self) -> dict[str, dict[str, Record]]:
        """The records that are new or differ from the shared tables, by table and id."""
        changes: dict[str, dict[str, Record]] = {}
        for (table, key), record in self._changed.items():
            if not _same(record, self._tables[table].get(key)):
                changes.setdefault(table, {})[key] = record
        return changes

    def equals(self, other: "Database") -> bool:
        """Whether two databases over the same tables would be saved as the same JSON.

        The original compares hashes of that JSON, so 100 differs from 100.0.
        """
        places = self._changed.keys() | other._changed.keys()
        return all(_same(self.get(*place), other.get(*place)) for place in places)


def _same(one: Record | None, other: Record | None) -> bool:
    return one is other or json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)
