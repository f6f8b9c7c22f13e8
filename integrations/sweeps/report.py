"""Writing a sweep's report in every format."""

import json

from envhub.agents.records.codec import Json
from envhub.integrations.evaluation.reports.tables import as_text, markdown_of, one_line
from envhub.integrations.sweeps.folder import SweepFolder
from envhub.integrations.sweeps.latex import as_latex
from envhub.integrations.sweeps.tables import detail_tables, remarks_on, result_tables, title_of
from envhub.io.files import write_text


def write_report(folder: SweepFolder, report: Json) -> None:
    """Write the report as HTML, Markdown, LaTeX and JSON, and its figures as SVG."""
    remarks = remarks_on(report)
    results = result_tables(report)
    texts = {
        "report.md": markdown_of(title_of(report), remarks, [*results, *detail_tables(report)]),
        "report.tex": as_latex(remarks, results),
        "report.json": json.dumps(report, indent=2) + "\n",
    }
    for name, text in texts.items():
        write_text(folder.path / name, text)


def show_report(report: Json) -> None:
    """Print the remarks, and the tables that compare the settings."""
    print("", *map(one_line, remarks_on(report)), sep="\n")
    for table in result_tables(report):
        print("", one_line(table.title), as_text(table), sep="\n")
    print(flush=True)
