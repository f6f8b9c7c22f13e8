"""A report as one HTML file, with no script and nothing to fetch."""

from collections.abc import Iterable, Sequence
from importlib.resources import files

from envhub.agents.records.codec import Json
from envhub.integrations.evaluation.reports.charts import escaped, line_chart, training_charts
from envhub.integrations.evaluation.reports.tables import (
    ReportTable,
    remarks_on,
    tables_of,
    title_of,
)

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_CHARTS_IN_VIEW = 3


def look() -> str:
    """The style sheet that reports and the viewer share."""
    return (files(__package__) / "look.css").read_text("utf-8")


def as_html(report: Json) -> str:
    title = escaped(title_of(report))
    main, *others = map(_table, tables_of(report))
    body = [
        f"<h1>{title}</h1>",
        *(f'<p class="note">{escaped(remark)}</p>' for remark in remarks_on(report)),
        main,
        _over_checkpoints(report["checkpoints"]),
        *others[:-1],
        *(_training(run, curves) for run, curves in report["training"].items()),
        *others[-1:],
    ]
    head = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f'<title>{title}</title>\n<link rel="icon" href="data:,">\n<style>\n{look()}</style>',
    ]
    return "\n".join([*head, '<main class="report">', *body, "</main>\n</html>\n"])


def _table(table: ReportTable) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        kinds = (' class="figure"' * (n >= table.labels) for n in range(len(cells)))
        pairs = zip(kinds, map(escaped, cells), strict=True)
        return f"<tr>{''.join(f'<{tag}{kind}>{cell}</{tag}>' for kind, cell in pairs)}</tr>\n"

    rows = "".join(row("td", cells) for cells in table.rows)
    return (
        f'<h2>{table.title}</h2><p class="note">{table.note}</p><div class="card">'
        f"<table><thead>{row('th', table.header)}</thead><tbody>{rows}</tbody></table></div>"
    )


def _over_checkpoints(entries: Sequence[Json]) -> str:
    names = [entry["name"] for entry in entries]
    charts = [
        line_chart(
            figure,
            {"": [*enumerate(entry[figure] for entry in entries)]},
            {"": [entry[f"{figure}_interval"] for entry in entries]},
            names,
        )
        for figure in ("success", "score")
    ]
    shares = {
        line: [*enumerate(entry[figure] for entry in entries)]
        for line, figure in (("repeated", "repetition"), ("invalid", "invalid"))
    }
    return _grid([*charts, line_chart("share of steps", shares, labels=names)])


def _training(run: str, curves: Json) -> str:
    charts = [*training_charts(curves).values()]
    rest = charts[_CHARTS_IN_VIEW:]
    more = f"<details><summary>Other metrics ({len(rest)})</summary>{_grid(rest)}</details>"
    return (
        f"<h2>Training of {escaped(run)}</h2>{_grid(charts[:_CHARTS_IN_VIEW])}{more * bool(rest)}"
    )


def _grid(charts: Iterable[str]) -> str:
    return f'<div class="charts">{"".join(charts)}</div>'
