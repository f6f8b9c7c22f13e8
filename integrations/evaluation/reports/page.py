"""A report as one HTML file, with nothing to fetch."""

from collections.abc import Mapping, Sequence

from envhub.agents.records.codec import Json
from envhub.integrations.charts import Chart, Series, render_page
from envhub.integrations.evaluation.reports.curves import Curves
from envhub.integrations.evaluation.reports.tables import remarks_on, tables_of, title_of
from envhub.integrations.evaluation.reports.training_charts import charts_of_run, series_of


def as_html(report: Json, training: Mapping[str, Curves]) -> str:
    """The text of `report.html`. `training` has each run's curves, of which the report has less."""
    main_table, *other_tables = tables_of(report)
    return render_page(
        __package__,
        "report.html",
        title=title_of(report),
        remarks=remarks_on(report),
        main_table=main_table,
        other_tables=other_tables,
        checkpoint_charts=_checkpoint_charts(report["checkpoints"]),
        training={run: charts_of_run(series_of(curves)) for run, curves in training.items()},
    )


def _checkpoint_charts(checkpoints: Sequence[Json]) -> list[Chart]:
    def line(name: str, figure: str) -> Series:
        values = [checkpoint[figure] for checkpoint in checkpoints]
        band = [c[key] for c in checkpoints if (key := f"{figure}_interval") in c]
        return Series(name, {"checkpoint": range(len(checkpoints))}, values, band)

    names = [checkpoint["name"] for checkpoint in checkpoints]
    shares = [line("repeated", "repetition"), line("invalid", "invalid")]
    charts = [Chart(figure, [line("", figure)], names) for figure in ("success", "score")]
    return [*charts, Chart("share of steps", shares, names)]
