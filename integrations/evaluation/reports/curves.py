"""Reading a run's `metrics.csv` as curves."""

import csv
import io
import math
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from envhub.errors import DataError, describe

Point = tuple[float, float]
Curves = dict[str, list[Point]]
"""For each metric, its steps and values."""

MAX_POINTS = 400
_LARGEST = 1e300  # so that sums and spans of values are finite too


def read_table(path: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """A CSV file's column names, and each complete row with its line number."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
        if "\n" in text:  # a stored run may have a bare carriage return in a name
            text = re.sub(r"\r(?!\n)", r"\\r", text)
        reader = csv.reader(io.StringIO(text, newline=""))
        rows = [(reader.line_num, row) for row in reader if "".join(row).strip()]
    except (OSError, ValueError, csv.Error) as error:
        raise DataError(f"can't read {path} as CSV in UTF-8: {describe(error)}") from error
    names = [name.strip() for name in rows[0][1]] if rows else ["step"]
    if "step" not in names:
        raise DataError(f"{path} must start with column names, separated by commas, including step")
    if rows and len(rows[-1][1]) < len(names):  # cut short, perhaps in the middle of a number
        rows.pop()
    return names, rows[1:]


def read_curves(path: Path) -> Curves:
    """The curves in a `metrics.csv`, without the values that are not finite.

    A long curve is reduced to `MAX_POINTS` means.
    """
    names, rows = read_table(path)
    curves: Curves = {name: [] for name in names if name not in ("step", "")}
    for line, row in rows:
        try:
            cells = {n: float(cell) for n, cell in zip(names, row, strict=False) if cell.strip()}
        except ValueError as error:
            raise DataError(f"{path}, line {line}: {error}") from error
        finite = {name: value for name, value in cells.items() if abs(value) < _LARGEST}
        if "step" in finite:
            for name in finite.keys() & curves.keys():
                curves[name].append((finite["step"], finite[name]))
    return {name: _thinned(sorted(points)) for name, points in curves.items() if points}


def _thinned(points: Sequence[Point]) -> list[Point]:
    size = math.ceil(len(points) / MAX_POINTS)
    parts = (points[start : start + size] for start in range(0, len(points), size))
    return [(part[-1][0], fmean([value for _, value in part])) for part in parts]
