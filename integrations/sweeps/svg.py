"""A chart as an SVG file, for a paper or a page of documentation."""

import io
import warnings
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from envhub.integrations.charts import Chart, Series
from envhub.integrations.evaluation.reports.tables import one_line

_STYLE: Any = {
    "text.parse_math": False,  # a $ in a setting's name is only that
    "text.usetex": False,
    "svg.fonttype": "none",  # text stays text, in any script that the reader has a font for
    "svg.hashsalt": "envhub",  # the same chart gives the same file
}
_AXIS_LABELS = {"episodes": "episodes played in training"}
_DASHES = ("-", "--", ":", "-.")
_COLORS = 10
_LEGEND_CHARS = 80
_LEGEND_ROW_INCHES = 0.22


def as_svg(chart: Chart, axis: str) -> str:
    """The chart's lines and bands over one x axis. The legend names the lines that lack it."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        height = 3.4 + _LEGEND_ROW_INCHES * len(chart.series)
        figure = Figure(figsize=(6.4, height), layout="constrained")
        axes = figure.subplots()
        for series in chart.series:
            if axis not in series.x:
                axes.plot([], [], " ")
                continue
            dashes, color = divmod(series.color or 0, _COLORS)
            style = _DASHES[dashes % len(_DASHES)]
            marker = "." if len(series.y) <= 30 else ""
            lows, highs = zip(*series.band, strict=True)
            axes.plot(series.x[axis], series.y, style, color=f"C{color}", marker=marker)
            axes.fill_between(series.x[axis], lows, highs, color=f"C{color}", alpha=0.15, lw=0)
        axes.set(
            xlabel=_AXIS_LABELS.get(axis, axis), ylabel=chart.title.replace("val/", "held-out ")
        )
        axes.xaxis.set_major_formatter("{x:,.10g}")
        axes.grid(alpha=0.3)
        names = [_legend(series, axis) for series in chart.series]
        title = "Line: the mean over seeds. Band: the lowest seed to the highest."
        figure.legend(axes.lines, names, loc="outside lower center", title=title, frameon=False)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()


def _legend(series: Series, axis: str) -> str:
    """A line's name. A long name loses its middle, since its caveats are at the end."""
    name = one_line(series.name) + ("" if axis in series.x else f": {axis} not counted")
    half = _LEGEND_CHARS // 2
    return name if len(name) <= _LEGEND_CHARS else f"{name[: half - 1]}…{name[-half:]}"
