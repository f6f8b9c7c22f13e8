"""A report's curves as charts, which the page and the SVG files both draw."""

import math
from collections.abc import Sequence

from envhub.agents.records.codec import Json
from envhub.integrations.charts import Chart, Series
from envhub.integrations.sweeps.cells import noted, seeds_text


def charts_of(report: Json) -> list[Chart]:
    """A chart for each metric. A setting has the same color in all of them."""
    colors = {(setting["name"], "finished"): n for n, setting in enumerate(report["settings"])}
    charts = []
    for metric, lines in report["curves"].items():
        series = [
            Series(
                name=_legend(line, report["seeds"]),
                x=line["x"],
                y=_numbers(line["mean"]),
                band=list(zip(_numbers(line["low"]), _numbers(line["high"]), strict=True)),
                color=colors.setdefault((line["setting"], _state(line)), len(colors)),
            )
            for line in lines
            if line["mean"]
        ]
        if series:
            charts.append(Chart(metric, series))
    return charts


def _state(line: Json) -> str:
    return "finished" if line["finished"] else "failed" if line["failed"] else "unfinished"


def _legend(line: Json, all_seeds: Sequence[int]) -> str:
    """The setting's name. If the line is not that of all seeds, finished and whole, it says so."""
    caveats = [] if line["finished"] else [_state(line)]
    if line["seeds"] != all_seeds:
        caveats.append(f"seeds: {seeds_text(line['seeds'])}")
    return noted(line["setting"], *caveats, faults=sum(line["faults"]))


def _numbers(values: Sequence[float | None]) -> list[float]:
    return [math.nan if value is None else value for value in values]
