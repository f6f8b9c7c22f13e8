"""Keeping a call's numbers exact through Hugging Face's `datasets`.

Its JSON parser multiplies a number's decimals by a power of ten, which turns 0.3 into
0.30000000000000004. It gets `30e-2` right, but the loader writes every object anew before it
stores it, with 10 decimals. It stores a message that is JSON text as it is, and gives it to the
trainer as an object. So a message with such a number is written as text.
"""

import itertools
import json
import math
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

from envhub.agents.records.codec import Json
from envhub.integrations.exports.columns import FIRST_BLOCK_BYTES

_MESSAGE_COLUMNS = ("prompt", "completion", "chosen", "rejected")
_STORED_DECIMALS = 10
_PARSED_DECIMALS = 15
_PARSED_DIGITS = 18
_INEXACT = (
    "The first row's {!r} may load with a number changed in its last digits, such as "
    "0.30000000000000004 for 0.3. The other rows load exactly"
)


def can_load(value: Any) -> bool:
    """Whether `datasets` can hold every number in a JSON value. Its integers have 64 bits."""
    return all(
        math.isfinite(number) if isinstance(number, float) else -(2**63) <= number < 2**64
        for number in _numbers_in(value)
    )


def with_exact_numbers(rows: Iterable[Json], notes: list[str]) -> Iterator[Json]:
    """The rows, in which each message that would load with another number is JSON text.

    A column needs an object in the file's first block, or it would load as plain strings. If it
    has none, its first message stays an object, and `notes` gets a remark.
    """
    rows = map(_with_texts, rows)
    start = list[Json]()
    size = 0
    lacking = {*_MESSAGE_COLUMNS}
    for row in rows:
        start.append(row)
        lacking = {c for c in lacking if row.get(c) and all(isinstance(m, str) for m in row[c])}
        size += len(json.dumps(row))
        if not lacking or size > FIRST_BLOCK_BYTES:
            break
    for column in sorted(lacking) if start else ():
        start[0][column][0] = json.loads(start[0][column][0])
        notes.append(_INEXACT.format(column))
    yield from itertools.chain(start, rows)


def _with_texts(row: Json) -> Json:
    columns = (column for column in _MESSAGE_COLUMNS if column in row)
    return row | {c: [m if _loads_as_object(m) else _as_text(m) for m in row[c]] for c in columns}


def _loads_as_object(message: Json) -> bool:
    floats = (abs(n) for n in _numbers_in(message.get("tool_calls")) if isinstance(n, float))
    return all(n < 1e16 and _parsed(f"{n:.{_STORED_DECIMALS}f}".rstrip("0")) == n for n in floats)


def _as_text(value: Any) -> str:
    """A value as JSON. `json.dumps` can't be told how to spell a float."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{_as_text(k)}:{_as_text(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_as_text, value)) + "]"
    return _spelled(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def _spelled(number: float) -> str:
    """The number's own digits, with zeros added and the point moved until it parses exactly."""
    is_negative, digits, exponent = Decimal(repr(number)).as_tuple()
    for zeros in range(_PARSED_DIGITS - len(digits) + 1):
        padded = "".join(map(str, digits)) + "0" * zeros
        for decimals in range(min(len(padded), _PARSED_DECIMALS + 1)):
            point = len(padded) - decimals
            mantissa = f"{padded[:point]}.{padded[point:]}".rstrip(".")
            power = int(exponent) - zeros + decimals
            if _parsed(mantissa) * 10.0**power == abs(number):
                return f"{'-' * is_negative}{mantissa}e{power}"
    return repr(number)


def _parsed(digits: str) -> float:
    """What the parser makes of a number that has no sign and no exponent."""
    whole, _, decimals = digits.partition(".")
    return int(whole) + int(decimals or 0) * float(f"1e-{len(decimals)}")


def _numbers_in(value: Any) -> Iterator[float]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _numbers_in(item)
    elif isinstance(value, int | float):
        yield value
