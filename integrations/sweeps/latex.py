"""Tables as LaTeX, for a document that loads the packages booktabs and adjustbox."""

from collections.abc import Sequence

from envhub.integrations.evaluation.reports.tables import ReportTable, one_line

_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*`"}  # they would join the \\ or the ! before them
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)


def as_latex(remarks: Sequence[str], tables: Sequence[ReportTable]) -> str:
    """A `table` environment for each table. The first has the remarks in its caption."""
    blocks = ["% These tables need \\usepackage{booktabs,adjustbox}."]
    for number, table in enumerate(tables):
        caption = " ".join([f"{table.title}.", table.note, *([] if number else remarks)])
        columns = "l" * table.labels + "r" * (len(table.header) - table.labels)
        header, *rows = (" & ".join(map(_escaped, row)) for row in (table.header, *table.rows))
        lines = [
            *(r"\begin{table}", r"\centering", rf"\caption{{{_escaped(caption)}}}"),
            r"\begin{adjustbox}{max width=\linewidth}",
            *(rf"\begin{{tabular}}{{{columns}}}", r"\toprule", rf"{header} \\", r"\midrule"),
            *(rf"{row} \\" for row in rows),
            *(r"\bottomrule", r"\end{tabular}", r"\end{adjustbox}", r"\end{table}"),
        ]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks) + "\n"


def _escaped(text: str) -> str:
    return one_line(text).translate(_ESCAPES).replace("--", "-{}-")
