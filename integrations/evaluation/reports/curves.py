"""Reading a run's `metrics.csv` as curves."""

import csv
import io
import math
import re
from operator import itemgetter
from pathlib import Path

from envhub.errors import DataError, describe
from envhub.integrations.charts.thinning import kept_points

Point = tuple[float, float]
Curves = dict[str, list[Point]]
"""For each metric, its steps and values."""

MAX_STORED_POINTS = 400
_LARGEST_STEP = 1e15  # a browser counts exactly up to here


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
    """Every point of every curve in a `metrics.csv`, including values that are not finite."""
    names, rows = read_table(path)
    curves: Curves = {name: [] for name in names if name not in ("step", "")}
    for line, row in rows:
        try:
            cells = {n: float(cell) for n, cell in zip(names, row, strict=False) if cell.strip()}
        except ValueError as error:
            raise DataError(f"{path}, line {line}: {error}") from error
        step = cells.get("step", math.nan)
        if abs(step) < _LARGEST_STEP:
            for name in cells.keys() & curves.keys():
                curves[name].append((step, cells[name]))
    return {name: sorted(points, key=itemgetter(0)) for name, points in curves.items() if points}


def curves_json(curves: Curves) -> dict[str, list[tuple[float, float | None]]]:
    """The curves for `report.json`: long ones thinned, and None for a value that is not finite."""
    stored = {}
    for name, points in curves.items():
        kept = (points[n] for n in kept_points([value for _, value in points], MAX_STORED_POINTS))
        stored[name] = [(step, value if math.isfinite(value) else None) for step, value in kept]
    return stored
