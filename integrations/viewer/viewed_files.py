"""The files of one thing that is viewed: a run's folder, a report's folder or a lone store."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from envhub.errors import DataError
from envhub.integrations.evaluation.reports.folder import ReportFolder
from envhub.integrations.sweeps.folder import status_in

STORE = "episodes.sqlite"
_METRICS = "metrics.csv"
_CONFIG = "config.yaml"


@dataclass(frozen=True)
class ViewedFiles:
    """The files under a path that may not exist yet. They are looked up anew each time."""

    path: Path

    @property
    def can_be_viewed(self) -> bool:
        files = (self.path, *(self.path / name for name in (STORE, _METRICS, _CONFIG)))
        # Unlike Path's, this function never raises, even in a folder that is closed to us.
        return any(os.path.isfile(file) for file in (*files, self.path / "evaluation.json"))  # noqa: PTH113

    @property
    def stores(self) -> dict[str, Path]:
        """The episode stores by name. A report has one for each checkpoint."""
        if self.path.is_file():
            return {self.path.name: self.path}
        stores = {STORE: self.path / STORE}
        report = ReportFolder(self.path)
        if report.exists:
            stores = {name: results.store for name, results in report.index().items()} | stores
        # A run is about to fill an empty file.
        return {
            name: path for name, path in stores.items() if path.is_file() and path.stat().st_size
        }

    @property
    def metrics(self) -> Path | None:
        return self._file(_METRICS)

    @property
    def config(self) -> Path | None:
        return self._file(_CONFIG)

    @property
    def report(self) -> Path | None:
        return self._file("report.html") if ReportFolder(self.path).has_report else None

    @property
    def lacks_report(self) -> bool:
        """Whether it is the folder of an evaluation that is under way, or failed."""
        return ReportFolder(self.path).exists and not self.report

    @property
    def failure(self) -> str | None:
        """Why the run failed, if it is a sweep's run and it did."""
        try:
            return status_in(self.path).error
        except (DataError, OSError):
            return None  # the curves need no status

    def stamp(self) -> list[tuple[int, int]]:
        """The times and sizes of the files. New episodes may be only in a store's log."""
        stores = self.stores.values()
        logs = [Path(f"{store.resolve()}-wal") for store in stores]
        facts = []
        for path in (*stores, *logs, self.path / _METRICS, self.path / _CONFIG):
            with suppress(FileNotFoundError, NotADirectoryError):
                status = path.stat()
                facts.append((status.st_mtime_ns, status.st_size))
        return [(time, size) for time, size in facts if size]  # a reader makes an empty log

    def _file(self, name: str) -> Path | None:
        path = self.path / name
        return path if path.is_file() else None
