"""Writing a sweep's report in every format."""

import json
from collections.abc import Sequence
from pathlib import Path

from envhub.agents.records.codec import Json
from envhub.errors import DataError, MissingExtraError
from envhub.extras import require_extra
from envhub.integrations.charts import Chart, render_page
from envhub.integrations.evaluation.reports.tables import as_text, markdown_of, one_line
from envhub.integrations.evaluation.reports.totals import COSTS
from envhub.integrations.sweeps.folder import SweepFolder, file_name
from envhub.integrations.sweeps.latex import as_latex
from envhub.integrations.sweeps.lines import charts_of
from envhub.integrations.sweeps.tables import detail_tables, remarks_on, result_tables, title_of
from envhub.io.files import write_text


def write_report(folder: SweepFolder, report: Json) -> str | None:
    """Write the report as HTML, Markdown, LaTeX and JSON, and its figures as SVG.

    Returns:
        What to install, if the figures could not be drawn.
    """
    remarks = remarks_on(report)
    results = result_tables(report)
    details = detail_tables(report)
    charts = charts_of(report)
    title = title_of(report)
    content = {"remarks": remarks, "results": results, "details": details, "charts": charts}
    texts = {
        "report.html": render_page(__package__, "report.html", title=title, **content),
        "report.md": markdown_of(title, remarks, [*results, *details]),
        "report.tex": as_latex(remarks, results),
        "report.json": json.dumps(report, indent=2) + "\n",
    }
    for name, text in texts.items():
        write_text(folder.path / name, text)
    try:
        _write_figures(folder.path / "figures", charts)
    except MissingExtraError as error:
        return str(error)
    return None


def show_report(report: Json) -> None:
    """Print the remarks, and the tables that compare the settings."""
    print("", *map(one_line, remarks_on(report)), sep="\n")
    for table in result_tables(report):
        print("", one_line(table.title), as_text(table), sep="\n")
    print(flush=True)


def _write_figures(folder: Path, charts: Sequence[Chart]) -> None:
    """Draw the first chart over each x axis. No figure of an earlier report is left."""
    paths = {axis: folder / f"{file_name(axis)}.svg" for axis in ("iteration", *COSTS)}
    try:
        for path in paths.values():
            path.unlink(missing_ok=True)
    except OSError as error:
        raise DataError(f"can't replace {error.filename}: {error.strerror}") from error
    if not charts:
        return
    require_extra("figures", "Drawing the SVG figures")
    from envhub.integrations.sweeps.svg import as_svg

    for axis, path in paths.items():
        if any(axis in series.x for series in charts[0].series):
            write_text(path, as_svg(charts[0], axis))
