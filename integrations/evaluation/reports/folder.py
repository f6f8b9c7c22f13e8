"""The folder that an evaluation writes to."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from envhub.agents.records.codec import Json
from envhub.errors import ConfigError, DataError, describe
from envhub.integrations.evaluation.reports.curves import Curves
from envhub.integrations.evaluation.reports.figures import FORMAT_VERSION
from envhub.integrations.evaluation.reports.page import as_html
from envhub.integrations.evaluation.reports.results import Results
from envhub.integrations.evaluation.reports.tables import as_markdown
from envhub.io.files import claimed, write_text

_INDEX = "evaluation.json"
_REPORTS = ("report.md", "report.html", "report.json")


@dataclass(frozen=True)
class ReportFolder:
    """A report, with the results that it was made from.

    Results are filed under a digest of all that they depend on, so that no others can mix in.
    """

    path: Path

    @property
    def exists(self) -> bool:
        return (self.path / _INDEX).is_file()

    @property
    def has_report(self) -> bool:
        """Whether there is a report, and nothing shows that it is of other results than `index`."""
        if not (self.exists and (self.path / "report.html").is_file()):
            return False
        stores = {name: r.store.relative_to(self.path) for name, r in self.index().items()}
        path = self.path / "report.json"
        try:
            return _stores_in(path, path.stat().st_mtime_ns) == stores
        except (OSError, ValueError, LookupError, TypeError):
            return True

    def results(self, digest: str) -> Results:
        return Results(self.path / "results" / digest)

    def index(self) -> dict[str, Results]:
        """By name, the results of the latest evaluation, which may still be under way."""
        path = self.path / _INDEX
        try:
            index = json.loads(path.read_bytes())
            if index["version"] > FORMAT_VERSION:
                raise DataError(f"{path} has format {index['version']}: upgrade EnvHub to open it")
            if not all(re.fullmatch("[0-9a-f]+", name) for name in index["results"].values()):
                raise ValueError("it names a folder outside results/")
            return {name: self.results(digest) for name, digest in index["results"].items()}
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            problem = f"{path} is not the index of an evaluation ({describe(error)})"
            raise DataError(problem) from error

    @contextmanager
    def claimed(self) -> Iterator[int]:
        """Keep other evaluations out. Yields how many have ended here with no fault left."""
        if self.exists:
            self.index()
        elif taken := [name for name in _REPORTS if (self.path / name).exists()]:
            problem = f"{self.path / taken[0]} is in the way, and is not from an evaluation"
            raise ConfigError(f"{problem}: choose another --report")
        with claimed(self.path / ".evaluation.lock", "evaluation", "choose another --report"):
            index = json.loads((self.path / _INDEX).read_bytes()) if self.exists else {}
            yield int(index.get("finished", 0))

    def set_report_aside(self) -> None:
        """Rename the last evaluation's report, so that it is not taken for that of a new one.

        It is kept until a new report is written, since an endpoint may never give it again.
        """
        for name in _REPORTS:
            with suppress(FileNotFoundError):
                (self.path / name).replace(self._outdated(name))

    def write_index(self, digests: Mapping[str, str], finished: int) -> None:
        """Record the latest evaluation's results: a digest for each checkpoint's name."""
        index = {"version": FORMAT_VERSION, "results": digests, "finished": finished}
        write_text(self.path / _INDEX, json.dumps(index, indent=2) + "\n")

    def write(self, report: Json, training: Mapping[str, Curves]) -> None:
        """Write the report as Markdown, HTML and JSON. The HTML draws the curves in `training`."""
        texts = as_markdown(report), as_html(report, training), json.dumps(report, indent=2) + "\n"
        for name, text in zip(_REPORTS, texts, strict=True):
            write_text(self.path / name, text)
        for name in _REPORTS:
            self._outdated(name).unlink(missing_ok=True)

    def _outdated(self, name: str) -> Path:
        return self.path / name.replace(".", ".outdated.")


@lru_cache(1)  # the viewer asks every few seconds, and a report may hold long curves
def _stores_in(report: Path, modified: int) -> dict[str, Path]:
    return {e["name"]: Path(e["store"]) for e in json.loads(report.read_bytes())["checkpoints"]}
