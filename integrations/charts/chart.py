"""What a chart shows, and the JSON that the page's script draws it from."""

import json
import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from envhub.integrations.charts.thinning import kept_points, stretch_means
from envhub.io.terminal import printable

MAX_POINTS = 2000


@dataclass(frozen=True)
class Series:
    """One line of a chart.

    Attributes:
        name: What the line is called when a reader points at it.
        x: The points' places on each x axis that a reader can choose. They never decrease.
        y: The values. One that is not finite is marked as such.
        band: A low and a high end for each value, or nothing.
        color: The number of a color. By default, the line's position in its chart.
        group: Its entry in the legend, which lines can share. By default, its name.
        source: Anything that the page needs in order to act on a click on the line.
    """

    name: str
    x: Mapping[str, Sequence[float]]
    y: Sequence[float]
    band: Sequence[Sequence[float]] = ()
    color: int | None = None
    group: str | None = None
    source: Mapping[str, str] | None = None


@dataclass(frozen=True)
class Zoom:
    """The part of an x axis that a reader looks at."""

    axis: str
    low: float
    high: float


@dataclass(frozen=True)
class Chart:
    """Lines under a title.

    Attributes:
        labels: Names for x = 0, 1 and so on. Bands are then drawn as error bars.
    """

    title: str
    series: Sequence[Series]
    labels: Sequence[str] = ()

    def to_json(self, max_points: int = MAX_POINTS, zoom: Zoom | None = None) -> dict[str, Any]:
        """The chart for the page's script. Lines keep `max_points`, and as many more in `zoom`."""
        lines = [_line(s, n, _kept(s, max_points, zoom)) for n, s in enumerate(self.series) if s.y]
        labels = [printable(label) for label in self.labels]
        return {"title": printable(self.title), "labels": labels, "series": lines}


def _kept(series: Series, max_points: int, zoom: Zoom | None) -> Sequence[int]:
    kept = kept_points(series.y, max_points)
    if not zoom or zoom.axis not in series.x:
        return kept
    start = bisect_left(series.x[zoom.axis], zoom.low)
    end = bisect_right(series.x[zoom.axis], zoom.high)
    return sorted({*kept, *(start + n for n in kept_points(series.y[start:end], max_points))})


def _line(series: Series, position: int, kept: Sequence[int]) -> dict[str, Any]:
    is_thinned = len(kept) < len(series.y)
    return {
        "name": printable(series.name),
        "group": printable(series.name if series.group is None else series.group),
        "color": position if series.color is None else series.color,
        "source": series.source,
        "x": {axis: [places[n] for n in kept] for axis, places in series.x.items()},
        "y": [_number(series.y[n]) for n in kept],
        "band": [[*map(_number, series.band[n])] for n in kept] if series.band else None,
        "stretches": stretch_means(series.y, kept) if is_thinned else None,
    }


def _number(value: float) -> float | str:
    """JSON has no NaN or Infinity. They become the text that JavaScript's `Number` reads."""
    return value if math.isfinite(value) else json.dumps(value)
