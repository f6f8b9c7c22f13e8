"""The charts of training runs: which metrics share a chart, and in which order the charts come."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from envhub.integrations.charts import Chart, Series
from envhub.integrations.evaluation.reports.curves import Curves
from envhub.integrations.evaluation.reports.totals import COSTS, SECONDS, running_totals

PHASES = ("train", "val", "test")
_MAIN_METRICS = ("success", "score", "reward", "loss", "margin", "accuracy")
_NEXT_METRICS = ("teacher_kl", "entropy", "no_signal", "turns", "invalid", "kl", "grad_norm")
_AXES = COSTS | {"seconds": SECONDS}


def series_of(curves: Curves) -> dict[str, Series]:
    """A line for each of a run's metrics, with each x axis that has a total for all its points."""
    totals = {axis: running_totals(curves, names) for axis, names in _AXES.items()}
    counted = {axis: total for axis, total in totals.items() if len(total) > 1}
    lines = {}
    for name, points in curves.items():
        own = [step for step, _ in points]
        others = {
            axis: [total[step] for step in own]
            for axis, total in counted.items()
            if all(step in total for step in own)
        }
        lines[name] = Series(name, {"iteration": own} | others, [value for _, value in points])
    return lines


def charts_of_run(lines: Mapping[str, Series]) -> list[Chart]:
    """A chart for each of a run's metrics, with training and validation together."""
    charts: dict[str, list[Series]] = {}
    for name, line in lines.items():
        phase, title = _phase_and_title(name)
        color = PHASES.index(phase) if phase else 0
        charts.setdefault(title, []).append(replace(line, group=phase, color=color))
    return _in_order(Chart(title, series) for title, series in charts.items())


def charts_of_runs(runs: Iterable[Mapping[str, Series]]) -> list[Chart]:
    """A chart for each metric, with a line for each run that has it."""
    charts: dict[str, list[Series]] = {}
    for lines in runs:
        for name, line in lines.items():
            charts.setdefault(name, []).append(line)
    return _in_order(Chart(name, series) for name, series in charts.items())


def _phase_and_title(name: str) -> tuple[str, str]:
    phase, _, metric = name.partition("/")
    return (phase, metric) if phase in PHASES and metric else ("", name)


def _in_order(charts: Iterable[Chart]) -> list[Chart]:
    """The main metrics first, and last the others that never change."""

    def rank(chart: Chart) -> tuple[bool, int, str, bool]:
        phase, title = _phase_and_title(chart.title)
        is_flat = len({value for line in chart.series for value in line.y}) == 1
        place = (*_MAIN_METRICS, *_NEXT_METRICS, title).index(title)
        return is_flat and title not in _MAIN_METRICS, place, title, phase == "train"

    return sorted(charts, key=rank)
