"""The data that the apps store, and how two states of it differ. Only this decides success."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

from envhub.envs.mobile.content.tables import GeneratedTables, Record, Table

_QUOTES = "\"'\u2018\u2019\u201c\u201d"
_PHONE_NUMBER = re.compile(r"\(?\d{3}\)?[ -]?\d{4}")


@dataclass(frozen=True, eq=False)
class Data:
    """The apps' tables: those in `changed`, and otherwise those that the task started with."""

    content: GeneratedTables
    changed: Mapping[str, Table] = field(default_factory=dict)

    def __getitem__(self, table: str) -> Table:
        return self.changed[table] if table in self.changed else self.content[table]

    def put(self, table: str, key: str, /, **fields: Any) -> Self:
        """A copy with these fields set in a record, which may be new."""
        records = self[table]
        return self._with(table, {**records, key: {**records.get(key, {}), **fields}})

    def add(self, table: str, record: Record) -> Self:
        keys = (*self[table], *self.content[table])  # a deleted record's key is not used again
        return self.put(table, str(max(map(int, keys), default=-1) + 1), **record)

    def remove(self, table: str, *keys: str) -> Self:
        return self._with(table, {k: record for k, record in self[table].items() if k not in keys})

    @cached_property
    def fingerprint(self) -> str:
        changes = []
        for name, table in sorted(self.changed.items()):
            first = self.content[name]
            records = [item for item in table.items() if first.get(item[0]) != item[1]]
            changes.append((name, records, [key for key in first if key not in table]))
        return repr(changes)

    def _with(self, name: str, table: Table) -> Self:
        changed = {**self.changed, name: table}
        if table == self.content[name]:
            del changed[name]
        return type(self)(self.content, changed)


class Difference(NamedTuple):
    """A record as it is, `old`, and as it should be, `new`. An empty record does not exist."""

    table: str
    key: str
    old: Record
    new: Record

    @property
    def fields(self) -> list[str]:
        """The names of the fields that must change."""
        return [name for name, value in self.new.items() if not same(self.old.get(name), value)]


def plain(value: Any) -> Any:
    """A value without letter case, extra spaces, outer quotes or a final period."""
    if not isinstance(value, str):
        return value
    text = " ".join(value.casefold().replace(",", ", ").split())
    text = text.strip(_QUOTES).removesuffix(".").rstrip(_QUOTES)
    return re.sub(r"\D", "", text) if _PHONE_NUMBER.fullmatch(text) else text


def same(one: Any, other: Any) -> bool:
    return bool(one == other or plain(one) == plain(other))


def differences(data: Data, goal: Data, table: str) -> Iterator[Difference]:
    """How a table differs from the goal's. A record that is entered again counts as the same."""
    if table not in data.changed and table not in goal.changed:
        return
    have = data[table]
    want = goal[table]
    if have == want:
        return
    extra = {key: record for key, record in have.items() if want.get(key) != record}
    missing = {}
    for key, record in want.items():
        if have.get(key) != record:
            twins = (k for k, old in extra.items() if not Difference(table, k, old, record).fields)
            if (twin := next(twins, None)) is None:
                missing[key] = record
            else:
                del extra[twin]
    for key, record in missing.items():
        yield Difference(table, key, extra.pop(key, {}), record)
    for key, record in extra.items():
        yield Difference(table, key, record, {})


def is_reached(data: Data, goal: Data) -> bool:
    tables = {*data.changed, *goal.changed}
    return not any(next(differences(data, goal, table), None) for table in tables)
