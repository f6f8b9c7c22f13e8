"""Whether a record that was read from a user's file holds what its types say."""

import dataclasses
import math
import types
import typing
from functools import cache
from typing import Any, Literal, get_args, get_origin

from envhub.agents.records.model_calls import TokenRecord
from envhub.errors import DataError

_hints: Any = cache(typing.get_type_hints)


def check_record(record: Any, where: str) -> None:
    """Raise a `DataError` that names the first field with a wrong value."""
    for name, kind in _hints(type(record)).items():
        if name != "earlier" and not _fits(value := getattr(record, name), kind, f"{where}.{name}"):
            raise DataError(f"{where}.{name} can't be {value!r:.60}")
    if isinstance(record, TokenRecord) and len(record.logprobs) != len(record.response_ids):
        raise DataError(f"{where} must have one log-prob for each sampled token")


def _fits(value: Any, kind: Any, where: str) -> bool:
    origin = get_origin(kind)
    parts = get_args(kind)
    if origin is Literal:
        return value in parts
    if origin in (types.UnionType, typing.Union):
        return any(_fits(value, part, where) for part in parts)
    if origin is tuple:
        return isinstance(value, tuple) and (
            {*map(type, value)} == {parts[0]} == {int}
            or all(_fits(item, parts[0], f"{where}[{n}]") for n, item in enumerate(value))
        )
    if kind is float:
        return type(value) in (int, float) and math.isfinite(value)
    if dataclasses.is_dataclass(kind) and type(value) is kind:
        check_record(value, where)
    return isinstance(value, origin) if origin else type(value) is kind
