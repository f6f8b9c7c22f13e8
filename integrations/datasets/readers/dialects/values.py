"""The values in a row, which a table may hold as text, or pad with nulls."""

import ast
import json
import math
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from envhub.agents.records.codec import Json
from envhub.tools.calls import load_json
from envhub.validation import parse

_EMPTY: tuple[Any, ...] = ("", [], {})


class UnusableRow(Exception):
    """A row that is intact, but has nothing to teach. It is left out and reported."""


def literal(text: str) -> Any:
    """The value of a text that is JSON, or that Python printed. It is None for any other text."""
    if (value := load_json(text)) is not None:
        return value
    try:
        with warnings.catch_warnings(action="ignore"):
            return json.loads(json.dumps(ast.literal_eval(text.strip())))  # JSON has no sets
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return None


def unpacked(value: Any) -> Any:
    """The value, parsed if it is text. Text that can't be parsed raises JSON's `ValueError`."""
    if not isinstance(value, str):
        return value
    parsed = literal(value)
    return json.loads(value) if parsed is None else parsed


def objects_in(value: Any, name: str) -> list[Json]:
    """A list of JSON objects. The list or each object may be text. An error calls it `name`."""
    items = unpacked(value)
    if isinstance(items, list):
        items = [(literal(item) or item) if isinstance(item, str) else item for item in items]
    return list(parse(list[dict[Any, Any]], items, name))


def is_nested(value: Any) -> bool:
    """Whether a value is an object or a list of objects, and not the text of them."""
    return isinstance(value[0] if value and isinstance(value, list) else value, dict)


def is_null(value: Any) -> bool:
    """Whether a value is null, or the NaN that pandas writes for an empty cell."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def given(fields: Mapping[str, Any], keys: Iterable[str]) -> list[str]:
    """Those of the keys whose value is neither null nor empty."""
    present = filter({*fields}.__contains__, keys)
    return [key for key in present if not is_null(fields[key]) and fields[key] not in _EMPTY]


def as_text(value: Any) -> str:
    """A text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
