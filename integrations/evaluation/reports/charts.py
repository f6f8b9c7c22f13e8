"""Line charts as HTML with inline SVG, which `look.css` colours. They need no script."""

import html
import math
from collections.abc import Mapping, Sequence

from envhub.integrations.evaluation.reports.curves import Curves, Point
from envhub.io.terminal import printable

_WIDTH = 360
_HEIGHT = 190
_LEFT = 46
_RIGHT = 14
_TOP = 10
_BOTTOM = 24
_COLOURS = 3
_MOST_DOTS = 40
_LABEL_CHARS = 54
_PHASES = ("train", "val", "test")
_FIRST = ("success", "score", "reward", "loss", "margin", "accuracy")


def escaped(text: str) -> str:
    return html.escape(printable(text))


def training_charts(curves: Curves) -> dict[str, str]:
    """A chart for each metric, with training and validation together. The flat ones are last."""
    charts: dict[str, Curves] = {}
    for name, points in curves.items():
        phase, _, rest = name.partition("/")
        title, line = (rest, phase) if phase in _PHASES and rest else (name, "")
        charts.setdefault(title, {})[line] = points
    titles = [*(t for t in _FIRST if t in charts), *sorted(charts.keys() - set(_FIRST))]
    titles.sort(key=lambda t: len({y for line in charts[t].values() for _, y in line}) == 1)
    return {title: line_chart(title, charts[title]) for title in titles}


def line_chart(
    title: str,
    lines: Mapping[str, Sequence[Point]],
    intervals: Mapping[str, Sequence[Sequence[float]]] | None = None,
    labels: Sequence[str] = (),
) -> str:
    """`intervals` has a low and a high for each point of a line. `labels` name x = 0, 1, ..."""
    intervals = intervals or {}
    xs = [x for points in lines.values() for x, _ in points]
    ys = [y for points in lines.values() for _, y in points]
    ys += [end for own in intervals.values() for interval in own for end in interval]
    y_ticks = _ticks(min(ys), max(ys))
    margin = 0.5 * (bool(labels) or min(xs) == max(xs))
    first = min(xs) - margin
    last = max(xs) + margin

    def across(x: float) -> float:
        return round(_LEFT + (x - first) / (last - first or 1) * (_WIDTH - _LEFT - _RIGHT), 1)

    def up(y: float) -> float:
        share = (y - y_ticks[0]) / (y_ticks[-1] - y_ticks[0])
        return round(_HEIGHT - _BOTTOM - share * (_HEIGHT - _TOP - _BOTTOM), 1)

    parts = [
        f'<path class="grid" d="M{_LEFT} {up(y)}H{_WIDTH - _RIGHT}"/>'
        f'<text x="{_LEFT - 6}" y="{up(y) + 4}" text-anchor="end">{_short(y)}</text>'
        for y in y_ticks
    ]
    whole = (x for x in _ticks(first, last) if first <= x <= last and x == int(x))
    for x, label in _fitted(labels) if labels else ((x, _short(x)) for x in whole):
        place = f'x="{across(x)}" y="{_HEIGHT - 6}" text-anchor="middle"'
        parts.append(f"<text {place}>{escaped(label)}</text>")
    legend = []
    for number, (name, points) in enumerate(lines.items()):
        colour = f"colour-{(_PHASES.index(name) if name in _PHASES else number) % _COLOURS}"
        path = " ".join(f"{across(x)},{up(y)}" for x, y in points)
        parts.append(f'<g class="{colour}"><polyline points="{path}"/>')
        for (x, _), (low, high) in zip(points, intervals.get(name, ()), strict=False):
            parts.append(f'<path class="interval" d="M{across(x)} {up(low)}V{up(high)}"/>')
        for x, y in points if len(points) <= _MOST_DOTS else points[-1:]:
            tip = escaped(f"{labels[int(x)] if labels else f'step {x:.0f}'}: {y:.4g}")
            dot = f'cx="{across(x)}" cy="{up(y)}" r="{2 if len(points) > 15 else 3}"'
            parts.append(f"<circle {dot}><title>{tip}</title></circle>")
        parts.append("</g>")
        if text := name if labels else f"{name} {_short(points[-1][1], 3)}":
            legend.append(f'<span class="{colour}">{escaped(text)}</span>')
    return (
        f'<figure class="chart"><figcaption><b>{escaped(title)}</b>{"".join(legend)}</figcaption>'
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escaped(title)}">'
        f"{''.join(parts)}</svg></figure>"
    )


def _ticks(low: float, high: float) -> list[float]:
    """A few round values, from at most `low` to at least `high`."""
    if high - low <= 1e-3 * abs(high) + 1e-30:
        low, high = (0.0, 1.0) if abs(high) <= 1e-29 else sorted((0.0, high * 1.25))
    unit = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * size for size in (1, 2, 5, 10, 20) if (high - low) / (unit * size) <= 5)
    numbers = range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)
    return [number * step for number in numbers]


def _fitted(labels: Sequence[str]) -> list[tuple[float, str]]:
    """As many as have room. The end of a name is what tells checkpoints apart."""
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
