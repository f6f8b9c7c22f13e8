"""What is being viewed: a run's folder, a report's folder or a lone store."""

import os
from dataclasses import dataclass
from pathlib import Path

from envhub.agents import EpisodeStore
from envhub.errors import DataError
from envhub.integrations.evaluation.reports.folder import ReportFolder

_STORE = "episodes.sqlite"
_METRICS = "metrics.csv"


@dataclass(frozen=True)
class ViewedFiles:
    """The files under a viewed path. They are looked up each time, since a run adds to them."""

    path: Path

    def __post_init__(self) -> None:
        if not os.path.exists(self.path):  # noqa: PTH110 (unlike Path's, it never raises)
            raise DataError(f"there is no run, report or episode store at {self.path}")
        if self.path.is_dir() and not _can_be_viewed(self.path):
            inside = sorted(path for path in self.path.glob("*/") if _can_be_viewed(path))
            advice = f": try {', '.join(map(str, inside[:5]))}" if inside else ""
            raise DataError(f"{self.path} is not the folder of a run or of a report{advice}")
        for path in self.stores.values():
            if path.stat().st_size or path == self.path:  # a run may be about to fill it
                EpisodeStore(path, read_only=True).close()

    @property
    def name(self) -> str:
        return self.path.resolve().name

    @property
    def stores(self) -> dict[str, Path]:
        """The episode stores by name. A report has one for each checkpoint."""
        if not self.path.is_dir():
            return {self.path.name: self.path}
        stores = {_STORE: self.path / _STORE}
        report = ReportFolder(self.path)
        if report.exists:
            stores = {name: results.store for name, results in report.index().items()} | stores
        return {name: path for name, path in stores.items() if path.is_file()}

    @property
    def metrics(self) -> Path | None:
        return self._file(_METRICS)

    @property
    def report(self) -> Path | None:
        return self._file("report.html") if ReportFolder(self.path).has_report else None

    @property
    def lacks_report(self) -> bool:
        """Whether it is the folder of an evaluation that is under way, or failed."""
        return ReportFolder(self.path).exists and not self.report

    def _file(self, name: str) -> Path | None:
        path = self.path / name
        return path if path.is_file() else None


def _can_be_viewed(folder: Path) -> bool:
    is_run = any(os.path.isfile(folder / name) for name in (_STORE, _METRICS, "config.yaml"))  # noqa: PTH113
    return is_run or ReportFolder(folder).exists
