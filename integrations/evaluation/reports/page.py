"""A report as one HTML file, with no script and nothing to fetch."""

from collections.abc import Sequence

from envhub.agents.records.codec import Json
from envhub.integrations.evaluation.reports.charts import TEMPLATES, line_chart, training_charts
from envhub.integrations.evaluation.reports.curves import Point
from envhub.integrations.evaluation.reports.tables import remarks_on, tables_of, title_of


def as_html(report: Json) -> str:
    """The text of `report.html`."""
    main_table, *other_tables = tables_of(report)
    runs = report["training"].items()
    return TEMPLATES.get_template("report.html").render(
        title=title_of(report),
        remarks=remarks_on(report),
        main_table=main_table,
        other_tables=other_tables,
        checkpoint_charts=_checkpoint_charts(report["checkpoints"]),
        training={run: list(training_charts(curves).values()) for run, curves in runs},
    )


def _checkpoint_charts(checkpoints: Sequence[Json]) -> list[str]:
    def points(figure: str) -> list[Point]:
        return [(x, checkpoint[figure]) for x, checkpoint in enumerate(checkpoints)]

    names = [checkpoint["name"] for checkpoint in checkpoints]
    charts = []
    for figure in ("success", "score"):
        intervals = [checkpoint[f"{figure}_interval"] for checkpoint in checkpoints]
        charts.append(line_chart(figure, {"": points(figure)}, intervals, names))
    shares = {"repeated": points("repetition"), "invalid": points("invalid")}
    return [*charts, line_chart("share of steps", shares, labels=names)]
