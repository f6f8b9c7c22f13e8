"""Reading a run's `metrics.csv` as curves."""

import csv
import io
import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from envhub.errors import DataError, describe

Point = tuple[float, float]
Curves = dict[str, list[Point]]
"""For each metric, its steps and values."""

MAX_POINTS = 400


def read_curves(path: Path) -> Curves:
    """Cells with no finite number are left out. A long curve becomes `MAX_POINTS` means."""
    try:
        data = path.read_bytes()
        encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        text = data.decode(encoding, "replace").lstrip()
        separator = max(",;\t", key=text.partition("\n")[0].count)
        header, *rows = [*csv.reader(io.StringIO(text, newline=""), delimiter=separator)] or [[]]
    except (OSError, csv.Error) as error:
        raise DataError(f"can't read {path}: {describe(error)}") from error
    names = [name.strip() for name in header]
    if names and "step" not in names:
        raise DataError(f"{path} has no column named step in its first line")
    curves: Curves = {name: [] for name in names if name not in ("step", "")}
    for row in rows:
        if len(row) < len(names):  # blank, or cut short in the middle of a number
            continue
        cells = {name: _number(cell) for name, cell in zip(names, row, strict=False) if cell}
        if (step := cells.get("step")) is not None:
            for name, value in cells.items():
                if value is not None and name in curves:
                    curves[name].append((step, value))
    return {name: _thinned(sorted(points)) for name, points in curves.items() if points}


def _number(cell: str) -> float | None:
    try:
        value = float(cell.replace(",", "."))  # as spreadsheets write it in many countries
    except ValueError:
        return None
    return value if abs(value) < 1e300 else None  # sums and spans of the rest stay finite


def _thinned(points: Sequence[Point]) -> list[Point]:
    size = math.ceil(len(points) / MAX_POINTS)
    parts = (points[start : start + size] for start in range(0, len(points), size))
    return [(part[-1][0], fmean([value for _, value in part])) for part in parts]
