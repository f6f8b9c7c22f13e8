"""The runs under the paths that the viewer was given, and what they are called."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from envhub.agents import EpisodeStore
from envhub.errors import DataError
from envhub.integrations.sweeps.folder import SweepFolder
from envhub.integrations.viewer.viewed_files import STORE, ViewedFiles
from envhub.io.files import reading
from envhub.io.terminal import printable


class ViewedRun(NamedTuple):
    """A run, a report or a lone store. Runs with the same `setting` differ only in their seeds."""

    name: str
    setting: str
    files: ViewedFiles


class ViewedRuns:
    """What is under some paths. Each is a run, a sweep, a folder of runs, a report or a store.

    A path need not exist yet. The runs are looked up each time, since more may appear.
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        for path in paths:
            _check(path)
        self._paths = _named([*dict.fromkeys(Path(os.path.realpath(path)) for path in paths)])
        self.runs()  # so that a damaged sweep is refused at once

    @property
    def name(self) -> str:
        return ", ".join(self._paths)

    @property
    def awaited(self) -> list[Path]:
        """The paths that have nothing to view yet."""
        return [path for path in self._paths.values() if not _can_be_viewed(path)]

    @property
    def report(self) -> Path | None:
        """The `report.html` of an evaluation or a sweep that is viewed by itself."""
        path, *others = self._paths.values()
        if others:
            return None
        own = path / "report.html"
        return own if SweepFolder(path).exists and own.is_file() else ViewedFiles(path).report

    def runs(self) -> list[ViewedRun]:
        """The runs in the order of the paths, including those that have not started."""
        runs: dict[Path, ViewedRun] = {}
        for name, path in self._paths.items():
            for run in _runs_in(path, name, f"{name}/" if len(self._paths) > 1 else ""):
                runs.setdefault(run.files.path, run)
        return [*runs.values()]


def stores_of(runs: Sequence[ViewedRun]) -> dict[str, Path]:
    """The runs' episode stores by name. A training run's own store has the run's name."""
    stores = {}
    for run in runs:
        for name, path in run.files.stores.items():
            if name == STORE or path == run.files.path:
                stores[run.name] = path
            else:  # a checkpoint of a report
                stores[f"{run.name}/{name}" if len(runs) > 1 else name] = path
    return stores


def _runs_in(path: Path, name: str, prefix: str) -> Iterator[ViewedRun]:
    sweep = SweepFolder(path)
    if sweep.exists:
        for run in sweep.runs():
            files = ViewedFiles(run.folder)
            yield ViewedRun(prefix + printable(run.name), prefix + printable(run.setting), files)
    elif ViewedFiles(path).can_be_viewed or not (inside := _inside(path)):
        yield ViewedRun(name, name, ViewedFiles(path))
    else:
        for folder in inside:
            own = prefix + printable(folder.name)
            yield from _runs_in(folder, own, f"{own}/")


def _inside(folder: Path) -> list[Path]:
    """The runs, reports and sweeps directly in a folder."""
    folders = (path for path in folder.glob("*/") if not path.name.startswith("."))
    return sorted(filter(_is_one_thing, folders))


def _is_one_thing(path: Path) -> bool:
    is_open = os.access(path, os.R_OK)
    return is_open and (ViewedFiles(path).can_be_viewed or SweepFolder(path).exists)


def _can_be_viewed(path: Path) -> bool:
    return _is_one_thing(path) or bool(_inside(path))


def _check(path: Path) -> None:
    """Refuse a path that holds something else. One that is missing or empty may become a run."""
    with reading(path):
        try:
            path.stat()
        except FileNotFoundError:
            return
        if not _can_be_viewed(path) and any(not p.name.startswith(".") for p in path.iterdir()):
            raise DataError(f"{path} is not the folder of a run, of a sweep or of a report")
        for store in ViewedFiles(path).stores.values():
            EpisodeStore(store, read_only=True).close()


def _named(paths: Sequence[Path]) -> dict[str, Path]:
    """Each path under its last part, or under as many of its last parts as tell them all apart."""
    count = 1
    while len({path.parts[-count:] for path in paths}) < len(paths):
        count += 1
    return {printable(Path(*path.parts[-count:]).as_posix()): path for path in paths}
