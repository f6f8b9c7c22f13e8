"""The curves of the viewed runs on shared charts, with a notice for each run that has stalled."""

import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import yaml

from envhub.agents import EpisodeStore
from envhub.agents.records.codec import Json
from envhub.errors import EnvHubError, describe
from envhub.integrations.charts import Series
from envhub.integrations.charts.chart import Zoom
from envhub.integrations.evaluation.reports.curves import read_curves
from envhub.integrations.evaluation.reports.training_charts import (
    charts_of_run,
    charts_of_runs,
    series_of,
)
from envhub.integrations.viewer.curves.evidence import groups_showing
from envhub.integrations.viewer.curves.stalls import stalls_of
from envhub.integrations.viewer.listing import phases_of
from envhub.integrations.viewer.viewed_files import STORE, ViewedFiles
from envhub.integrations.viewer.viewed_runs import ViewedRun
from envhub.io.files import read_settings_file
from envhub.io.terminal import printable
from envhub.io.yaml_text import load_yaml

_POINTS_IN_ALL = 300_000
_FEWEST_POINTS = 400  # of one line


@dataclass(frozen=True)
class _Reading:
    """What a run's files held. `phases` are those that have episodes."""

    lines: Mapping[str, Series] = field(default_factory=dict)
    phases: Collection[str] = ()
    stalls: Sequence[Json] = ()
    problem: str = ""


class Overlay:
    """Makes the content of the curves' tab. It reads a run again only if its files changed."""

    def __init__(self) -> None:
        self._readings: dict[Path, tuple[object, _Reading]] = {}
        self._lock = threading.Lock()

    def content(self, runs: Sequence[ViewedRun], zoom: Zoom | None = None) -> Json:
        """The `charts`, and a notice for each run that has `stalls`, failed or can't be read."""
        read = [(run, self._reading(run.files)) for run in runs]
        if len(read) == 1:
            charts = charts_of_run(_clickable(*read[0]))
        else:
            colors = [*dict.fromkeys(run.setting for run in runs)]
            charts = charts_of_runs(
                _as_run(run, _clickable(run, reading), colors.index(run.setting))
                for run, reading in read
            )
        lines = sum(len(chart.series) for chart in charts)
        max_points = max(_POINTS_IN_ALL // max(lines, 1), _FEWEST_POINTS)
        return {
            "charts": [chart.to_json(max_points, zoom) for chart in charts],
            "notices": [
                {"run": run.name, "stalls": reading.stalls, "problem": reading.problem}
                | {"has_episodes": "train" in reading.phases, "failure": printable(failure)}
                for run, reading in read
                if (failure := run.files.failure or "") or reading.stalls or reading.problem
            ],
        }

    def _reading(self, files: ViewedFiles) -> _Reading:
        with self._lock:
            stamp = files.stamp()
            known = self._readings.get(files.path)
            if not known or known[0] != stamp:
                known = self._readings[files.path] = stamp, _read(files)
            return known[1]


def _read(files: ViewedFiles) -> _Reading:
    """As much of a run as can be read, so that one damaged file hides no other curve."""
    reading = _Reading()
    try:
        curves = read_curves(metrics) if (metrics := files.metrics) else {}
        stalls = stalls_of(curves, _imitates(files.config))
        reading = _Reading(series_of(curves), (), [s._asdict() | {"groups": []} for s in stalls])
        if path := files.stores.get(STORE):
            with EpisodeStore(path, read_only=True) as store:
                shown = [s._asdict() | {"groups": groups_showing(store, s)} for s in stalls]
                return replace(reading, phases=phases_of(store), stalls=shown)
    except EnvHubError as error:
        return replace(reading, problem=describe(error))
    return reading


def _imitates(config: Path | None) -> bool:
    """Whether a run's config has a teacher, or a KL term towards a model other than its own."""
    try:
        model = load_yaml(read_settings_file(config, config) if config else "")["model"]
        settings = model.get("init_args", model)
        teacher = settings.get("teacher")
        kl = settings.get("kl") or {}
        if teacher and (isinstance(teacher, str) or teacher.get("weight", 1)):
            return True
        return kl.get("reference") not in (None, "policy") and kl.get("weight") != 0
    except (EnvHubError, OSError, yaml.YAMLError, LookupError, TypeError, AttributeError):
        return False  # the curves need no config


def _clickable(run: ViewedRun, reading: _Reading) -> dict[str, Series]:
    """The run's lines, each with the phase of the episodes behind it if those were stored."""

    def source(metric: str) -> dict[str, str] | None:
        prefix = metric.partition("/")[0]
        phase = prefix if prefix in ("val", "test", "protocol") else "train"
        return {"store": run.name, "phase": phase} if phase in reading.phases else None

    return {name: replace(line, source=source(name)) for name, line in reading.lines.items()}


def _as_run(run: ViewedRun, lines: Mapping[str, Series], color: int) -> dict[str, Series]:
    mark = " (failed)" if run.files.failure else ""
    return {
        metric: replace(line, name=run.name + mark, group=run.setting + mark, color=color)
        for metric, line in lines.items()
    }
