"""The folder that a sweep writes to: its index, and where each run stands."""

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from annotated_types import MinLen
from pydantic import StringConstraints

from envhub.errors import DataError, describe
from envhub.io.files import open_text, write_text
from envhub.validation import parse

VERSION = 1
REPORTS = ("report.html", "report.md", "report.tex", "report.json", "figures")

RunState = Literal["finished", "failed", "unfinished", "not started"]
_Record = TypeVar("_Record")


@dataclass(frozen=True)
class SettingEntry:
    """One of the settings that a sweep compares.

    Attributes:
        folder: Its folder in `runs/`, whose name ends with a digest of all that it depends on.
        values: By dotted key, the values of its config that not all settings share.
    """

    name: str
    folder: Annotated[str, StringConstraints(pattern=r"^[\w-][\w.-]*$")]
    values: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class SweepIndex:
    """The content of `sweep.json`: the grid that the latest command asked for.

    Attributes:
        digests: The digests of the files that the settings name, so that each is read only once.
    """

    settings: Annotated[list[SettingEntry], MinLen(1)]
    seeds: list[int]
    target: float | None = None
    digests: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class RunStatus:
    """The content of a run's `status.json`.

    Attributes:
        seconds: How long its processes have taken in all.
        error: Why the latest of them failed, if it did.
    """

    seconds: float = 0.0
    error: str | None = None


@dataclass(frozen=True)
class SweepRun:
    """One setting with one seed. Its folder exists once it has started."""

    setting: str
    seed: int
    folder: Path

    @property
    def name(self) -> str:
        return f"{self.setting}, seed {self.seed}"

    @property
    def log(self) -> Path:
        return self.folder / "fit.log"

    def summary(self) -> dict[str, Any]:
        """The content of its `summary.json`, which is empty before its first validation."""
        path = self.folder / "summary.json"
        return _read(path, dict[str, Any]) if path.exists() else {}

    def status(self) -> RunStatus:
        return status_in(self.folder)

    def write_status(self, status: RunStatus) -> None:
        _write(self.folder / "status.json", status)

    def state(self) -> RunState:
        if self.status().error:
            return "failed"
        if "iterations" in self.summary():
            return "finished"
        return "unfinished" if self.folder.exists() else "not started"


@dataclass(frozen=True)
class SweepFolder:
    """A sweep's index and its runs."""

    path: Path

    @property
    def exists(self) -> bool:
        return self._index.is_file()

    @property
    def _index(self) -> Path:
        return self.path / "sweep.json"

    def index(self) -> SweepIndex:
        return _read(self._index, SweepIndex)

    def write_index(self, index: SweepIndex) -> None:
        _write(self._index, index)

    def runs(self, index: SweepIndex | None = None) -> list[SweepRun]:
        """The runs of an index, by setting and then by seed. By default, of the folder's own."""
        index = index or self.index()
        return [
            SweepRun(setting.name, seed, self.path / "runs" / setting.folder / f"seed-{seed}")
            for setting in index.settings
            for seed in index.seeds
        ]

    def folder_for(self, name: str, digest: str) -> str:
        """The name of a setting's folder. A setting that was only renamed keeps its runs."""
        known = sorted(self.path.glob(f"runs/*-{digest}"))
        return known[0].name if known else f"{file_name(name)}-{digest}"


def status_in(folder: Path) -> RunStatus:
    """The status of the run in a folder."""
    path = folder / "status.json"
    return _read(path, RunStatus) if path.exists() else RunStatus()


def file_name(text: str) -> str:
    """A short form of any text that every file system and shell takes."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text)[:60].strip("-.") or "setting"


def _read(path: Path, kind: type[_Record]) -> _Record:
    with open_text(path) as file:
        text = file.read()
    try:
        content = json.loads(text)
        is_newer = content["version"] > VERSION
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise DataError(f"{path} is damaged ({describe(error)}): move it away") from error
    if is_newer:
        raise DataError(f"{path} has format {content['version']}: upgrade EnvHub to read it")
    record: _Record = parse(kind, content, str(path))
    return record


def _write(path: Path, record: SweepIndex | RunStatus) -> None:
    write_text(path, json.dumps({"version": VERSION, **asdict(record)}, indent=2) + "\n")
