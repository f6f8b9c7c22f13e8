"""Line charts as HTML with inline SVG, which `look.css` colors. They need no script."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from envhub.integrations.evaluation.reports.curves import Curves, Point
from envhub.io.terminal import printable

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    finalize=lambda value: printable(value) if type(value) is str else value,  # markup stays
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)

_COLORS = 3
_LABEL_CHARS = 54
_PHASES = ("train", "val", "test")
_MAIN_METRICS = ("success", "score", "reward", "loss", "margin", "accuracy")


@dataclass(frozen=True)
class _Axes:
    """The ranges of a chart's data, and their place in its 360 by 190 pixels."""

    x_min: float
    x_max: float
    y_min: float
    y_max: float
    left: int = 46
    right: int = 346
    top: int = 10
    bottom: int = 166

    def x(self, value: float) -> float:
        share = (value - self.x_min) / (self.x_max - self.x_min or 1)
        return round(self.left + share * (self.right - self.left), 1)

    def y(self, value: float) -> float:
        share = (value - self.y_min) / (self.y_max - self.y_min)
        return round(self.bottom - share * (self.bottom - self.top), 1)

    def path(self, points: Sequence[Point]) -> str:
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in points)


class _ChartLine(NamedTuple):
    legend: str
    color: int
    points: Sequence[Point]
    intervals: Sequence[Sequence[float]]


def training_charts(curves: Curves) -> dict[str, Markup]:
    """A chart for each metric, with training and validation together. Flat ones come last."""
    charts: dict[str, Curves] = {}
    for name, points in curves.items():
        phase, _, metric = name.partition("/")
        title, line = (metric, phase) if phase in _PHASES and metric else (name, "")
        charts.setdefault(title, {})[line] = points
    titles = [title for title in _MAIN_METRICS if title in charts]
    titles += sorted(charts.keys() - set(_MAIN_METRICS))
    titles.sort(key=lambda t: len({y for line in charts[t].values() for _, y in line}) == 1)
    return {title: line_chart(title, charts[title]) for title in titles}


def line_chart(
    title: str,
    lines: Mapping[str, Sequence[Point]],
    intervals: Sequence[Sequence[float]] = (),
    labels: Sequence[str] = (),
) -> Markup:
    """A chart of named lines. `labels` are the names of x = 0, 1 and so on.

    For a chart of one line, `intervals` may give a low and a high end for each point.
    """
    xs = [x for points in lines.values() for x, _ in points]
    ys = [y for points in lines.values() for _, y in points]
    ys += [end for interval in intervals for end in interval]
    y_ticks = _ticks(min(ys), max(ys))
    margin = 0.5 if labels or min(xs) == max(xs) else 0.0
    axes = _Axes(min(xs) - margin, max(xs) + margin, y_ticks[0], y_ticks[-1])
    steps = [x for x in _ticks(axes.x_min, axes.x_max) if axes.x_min <= x <= axes.x_max]
    drawn = []
    for number, (name, points) in enumerate(lines.items()):
        legend = name if labels else f"{name} {_short(points[-1][1], 3)}"
        color = _PHASES.index(name) if name in _PHASES else number
        drawn.append(_ChartLine(legend, color % _COLORS, points, intervals))
    html = TEMPLATES.get_template("chart.html").render(
        title=title,
        axes=axes,
        lines=drawn,
        labels=labels,
        x_labels=_fitted(labels) if labels else [(x, _short(x)) for x in steps if x == int(x)],
        y_labels=[(y, _short(y)) for y in y_ticks],
    )
    return Markup(html)


def _ticks(low: float, high: float) -> list[float]:
    """A few round values, from at most `low` to at least `high`."""
    if high - low <= 1e-3 * abs(high) + 1e-30:
        low, high = (0.0, 1.0) if abs(high) <= 1e-29 else sorted((0.0, high * 1.25))
    unit = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * size for size in (1, 2, 5, 10, 20) if (high - low) / (unit * size) <= 5)
    numbers = range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)
    return [number * step for number in numbers]


def _fitted(labels: Sequence[str]) -> list[tuple[float, str]]:
    """The labels that have room, cut at the front: a name's end tells checkpoints apart."""
    ends = [label.rpartition("/")[2] for label in labels]
    labels = ends if len(set(ends)) == len(ends) else labels
    shown = range(0, len(labels), math.ceil(len(labels) / 6))
    room = _LABEL_CHARS // len(shown)
    return [
        (n, labels[n] if len(labels[n]) <= room else f"…{labels[n][1 - room :]}") for n in shown
    ]


def _short(value: float, digits: int = 4) -> str:
    for size, letter in ((1e6, "M"), (1e3, "k")):
        if size <= abs(value) < size * 1e3:
            return f"{value / size:.{digits}g}{letter}"
    return f"{value:.{digits}g}"
