"""The keys that an environment adds to `info`, as plain JSON data of a bounded size."""

import dataclasses
import json
import math
from collections.abc import Iterator, Mapping, Sequence, Set
from datetime import date, time
from enum import Enum
from numbers import Number
from pathlib import PurePath
from typing import Any
from uuid import UUID

from envhub.contract import INFO_KEYS

MAX_INFO_CHARS = 8_192
"""The longest that a turn's `info` is, as compact JSON."""

LEFT_OUT = "<left out: "
"""The start of the text that stands in for a value which can't be kept."""

NOT_FINITE = ("NaN", "Infinity", "-Infinity")
"""The texts that stand in for the numbers that JSON lacks. `float` reads them."""

_READ = frozenset(INFO_KEYS)
_TOO_LARGE = f"{LEFT_OUT}too large>"
_MORE_KEYS = "..."
_MAX_DEPTH = 16


def portable_info(info: Mapping[Any, Any]) -> dict[str, Any]:
    """An `info` that can leave its process: the keys that EnvHub reads, and the own keys."""
    return {key: info[key] for key in INFO_KEYS if key in info} | as_plain(own_keys(info))


def own_keys(info: Mapping[Any, Any]) -> dict[Any, Any]:
    """The keys that EnvHub does not read, without the private ones, which start with `_`."""
    return {k: v for k, v in info.items() if k not in _READ and not str(k).startswith("_")}


def as_plain(info: Mapping[Any, Any]) -> dict[str, Any]:
    """A copy as strict JSON data of at most `MAX_INFO_CHARS`. It never raises.

    A note stands in for each value that can't be kept. The largest values give way first.
    """
    plain = {str(key): _converted(value) for key, value in info.items()}
    if not plain or _size(plain) <= MAX_INFO_CHARS:
        return plain
    sizes = {key: _size(value) for key, value in plain.items()}
    excess = _size(plain) - MAX_INFO_CHARS
    for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if excess <= 0 or (saved := sizes[key] - _size(_TOO_LARGE)) <= 0:
            break
        plain[key] = _TOO_LARGE
        excess -= saved
    return plain if excess <= 0 else _first_keys(plain)


def merged(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """The plain infos of two steps as one. Where both have a key, the later value stands."""
    return as_plain(earlier | later) if earlier and later else earlier or later


def leaves(info: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of a plain info that is not a mapping, by a name such as `purchase.price`."""
    for key, value in info.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def first_note(value: Any) -> str | None:
    """The first note in plain data that stands in for a value, if there is one."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return next(filter(None, map(first_note, items)), None)
    return value if isinstance(value, str) and value.startswith(LEFT_OUT) else None


class _TooLarge(Exception):
    pass


class _Converter:
    """Converts one value, and gives up as soon as that is known to be too large or cyclic."""

    def __init__(self) -> None:
        self._room = MAX_INFO_CHARS

    def convert(self, value: Any, depth: int = 0) -> Any:
        self._room -= 1 + (len(value) if isinstance(value, str) else 0)
        if self._room < 0 or depth > _MAX_DEPTH:
            raise _TooLarge
        if isinstance(value, Enum):
            return self.convert(value.value, depth + 1)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            return str(value)
        if isinstance(value, int) and value.bit_length() < 1_000:  # so a float can hold it
            return int(value)
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else json.dumps(value)
        if isinstance(value, Mapping):
            return {self.convert(str(k)): self.convert(v, depth + 1) for k, v in value.items()}
        if isinstance(value, Sequence | Set) and not isinstance(value, bytes | bytearray):
            items = [self.convert(item, depth + 1) for item in value]
            return sorted(items, key=repr) if isinstance(value, Set) else items
        return self.convert(_simplified(value), depth + 1)


def _simplified(value: Any) -> Any:
    """A value of another type in terms of JSON's types, or else a note that names its type."""
    if hasattr(value, "shape") and hasattr(value, "tolist"):  # NumPy's and torch's
        if math.prod(value.shape) > MAX_INFO_CHARS:
            raise _TooLarge
        if type(listed := value.tolist()) is not type(value):  # a long double stays what it is
            return listed
    if isinstance(value, Number) and hasattr(value, "__float__"):
        return float(value)
    if isinstance(value, PurePath | date | time | UUID):
        return str(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.repr}
    if hasattr(type(value), "model_dump"):
        return value.model_dump()
    return _note_on(value)  # not its repr, which may hold an address or a secret


def _converted(value: Any) -> Any:
    try:
        return _Converter().convert(value)
    except (_TooLarge, OverflowError):
        return _TOO_LARGE
    except Exception:  # the object's own code raised
        return _note_on(value)


def _note_on(value: object) -> str:
    return f"{LEFT_OUT}{type(value).__name__} is not JSON>"


def _first_keys(plain: dict[str, Any]) -> dict[str, Any]:
    """As many keys as fit beside a note on the rest."""
    note = {_MORE_KEYS: f"{LEFT_OUT}too many keys>"}
    room = MAX_INFO_CHARS - _size(note)
    kept = {}
    for key, value in plain.items():
        if (size := _size({key: value})) <= room:
            kept[key] = value
            room -= size
    return kept | note


def _size(value: Any) -> int:
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":")))
