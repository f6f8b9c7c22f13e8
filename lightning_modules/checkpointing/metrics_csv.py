"""The logger behind a run's `metrics.csv`."""

import csv
import hashlib
import io
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from envhub.errors import DataError, describe
from envhub.integrations.evaluation.reports.curves import read_table
from envhub.io.files import staged
from envhub.lightning_modules.checkpointing.layout import METRICS

_MAX_NAME_CHARS = 200
_FORMULA = re.compile(r'(^|;)(?=[ "]*[=+@-])')  # some spreadsheets start a cell after a semicolon


class MetricsFile:
    """A CSV file with a row per step. Only a new column or a change to an old row rewrites it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._size = -1  # in bytes, as we last wrote it
        self._columns = ["step"]
        self._lines = dict[int, bytes]()
        if path.exists():
            self._read()

    @property
    def last_step(self) -> int:
        return next(reversed(self._lines), -1)

    def row(self, step: int) -> dict[str, str]:
        cells = next(csv.reader([self._lines.get(step, b"").decode()]))
        return {name: cell for name, cell in zip(self._columns, cells, strict=False) if cell}

    def put(self, step: int, row: Mapping[str, str]) -> None:
        """Add the step's row, or replace it."""
        row = {**row, "step": str(step)}
        if new := row.keys() - {*self._columns}:
            self._change_columns(sorted({*self._columns, *new}))
        is_last = step >= self.last_step
        before = self._lines.get(step, b"")
        line = _line(row.get(name, "") for name in self._columns)
        self._lines[step] = line
        if is_last and not new and self._is_as_written():
            self._replace_end(before, line)
        else:
            self._write()

    def drop_after(self, step: int) -> None:
        self._lines = {at: line for at, line in self._lines.items() if at <= step}
        self._write()

    def _read(self) -> None:
        names, rows = read_table(self._path)
        self._columns = [column_name(name) for name in names]
        try:
            self._lines = dict(sorted((int(r[names.index("step")]), _line(r)) for _, r in rows))
        except (ValueError, LookupError) as error:
            raise DataError(f"{self._path} is damaged ({describe(error)}): move it away") from error

    def _change_columns(self, columns: list[str]) -> None:
        for step in self._lines:
            row = self.row(step)
            self._lines[step] = _line(row.get(name, "") for name in columns)
        self._columns = columns

    def _is_as_written(self) -> bool:
        return self._path.exists() and self._path.stat().st_size == self._size

    def _write(self) -> None:
        self._lines = dict(sorted(self._lines.items()))
        with staged(self._path) as draft:
            self._size = draft.write_bytes(b"".join([_line(self._columns), *self._lines.values()]))

    def _replace_end(self, before: bytes, line: bytes) -> None:
        start = self._size - len(before)
        try:
            with self._path.open("rb+") as file:
                file.seek(start)
                file.write(line)
                self._size = file.truncate()
        except OSError as error:
            raise DataError(f"can't write {self._path}: {error.strerror or error}") from error


class MetricsCSV(Logger):
    """Logs one row per iteration, with that iteration's validation in the same row.

    Lightning's `CSVLogger` deletes its file when a run resumes into the same folder.
    """

    name = ""
    version = ""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._path = folder / METRICS
        self._file: MetricsFile | None = None
        self._has_validated = False

    @property
    def save_dir(self) -> str:
        return str(self._path.parent)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Do nothing, since the run's `config.yaml` has them."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._file = self._file or MetricsFile(self._path)
        step = int(step or 0)
        row = self._file.row(step)
        if not self._has_validated and any(name.startswith("val/") for name in metrics):
            self._has_validated = True  # a resumed run may validate a step again, on other tasks
            row = {name: cell for name, cell in row.items() if not name.startswith("val/")}
        cells = {column_name(k): f"{value:.6g}" for k, value in metrics.items() if k != "epoch"}
        self._file.put(step, row | cells)


def column_name(metric: str) -> str:
    """A metric's name as one short line, which no spreadsheet takes for a formula.

    The name may hold any text of the user's, such as a task's type. Escaping twice changes nothing.
    """
    if not metric.isprintable():
        metric = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in metric)
    name = _FORMULA.sub(r"\1'", re.sub(r"^ | $", r"\\x20", metric))
    if len(name) > _MAX_NAME_CHARS:
        return f"{name[: _MAX_NAME_CHARS - 9]}~{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return name


def _line(cells: Iterable[str]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue().encode()
