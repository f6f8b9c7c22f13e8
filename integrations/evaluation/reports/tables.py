"""A report's tables as plain text, from which the terminal's, Markdown and HTML are made."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from envhub.agents.records.codec import Json
from envhub.io.terminal import printable

_NONE = "-"
_PASSES = {"pass_at": "pass@", "pass_hat": "pass^"}


class ReportTable(NamedTuple):
    """A table of text. The first `labels` columns hold names, and the others hold figures."""

    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1


def title_of(report: Json) -> str:
    return f"Evaluation on {report['env']}"


def remarks_on(report: Json) -> list[str]:
    """What was played, and what a reader must know to weigh the figures."""
    entries = report["checkpoints"]
    sources = "; ".join(sorted({entry["source"] for entry in entries} - {""}))
    data = f" Data: {sources}." if sources else ""
    remarks = [
        f"Split: {report['split']}. Tasks: {report['tasks']:,}. "
        f"Episodes per task: {report['group_size']}. Seed: {report['seed']}.{data}"
    ]
    if "protocol" in report:
        remarks.insert(0, f"Protocol: {report['protocol']}.")
    if searches := ", ".join(sorted({entry["look_ahead"] for entry in entries} - {""})):
        remarks.append(f"With look-ahead by {searches}: it saw futures that it did not play.")
    if any(entry["faults"] for entry in entries):
        remarks.append("Faulted episodes count as unsolved. The same command plays them again.")
    followed = [entry.get("saved_settings", {}) for entry in entries]
    names = dict.fromkeys(name for settings in followed for name in settings)
    if differing := [n for n in names if any(s.get(n) != followed[0].get(n) for s in followed)]:
        remarks.append(f"Each played as it was trained, so they differ in {', '.join(differing)}.")
    return remarks


def tables_of(report: Json) -> list[ReportTable]:
    """A report's tables that are not empty, with the main table first."""
    tables = [_main(report), _differences(report), _attempts(report), _types(report)]
    return [table for table in (*tables, _info(report), _settings(report)) if table.rows]


def as_text(table: ReportTable) -> str:
    """A table in aligned columns, for a terminal."""
    rows = [[one_line(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = "<" * table.labels + ">" * len(widths)
    return "\n".join(
        "  ".join(f"{cell:{sides[n]}{widths[n]}}" for n, cell in enumerate(row)) for row in rows
    )


def as_markdown(report: Json) -> str:
    return markdown_of(title_of(report), remarks_on(report), tables_of(report))


def markdown_of(title: str, remarks: Sequence[str], tables: Sequence[ReportTable]) -> str:
    blocks = [f"# {_escaped(title)}", *map(_escaped, remarks)]
    for table in tables:
        rule = ["---" if n < table.labels else "---:" for n in range(len(table.header))]
        header, *rows = ([_escaped(cell) for cell in row] for row in (table.header, *table.rows))
        lines = (f"| {' | '.join(row)} |" for row in (header, rule, *rows))
        blocks += [f"## {_escaped(table.title)}", _escaped(table.note), "\n".join(lines)]
    return "\n\n".join(blocks) + "\n"


def one_line(text: str) -> str:
    """Text without line breaks or control characters."""
    return " ".join(printable(text).split())


def _escaped(text: str) -> str:
    """Text with Markdown's markup escaped, and what would become a link: URLs and addresses."""
    special = r"[\\`*_\[\]<>&|#~!$]|:(?=//)|(?<=www)\.|@(?=\w+[\w-]*\.)"
    return re.sub(special, r"\\\g<0>", one_line(text), flags=re.IGNORECASE)


def _noun(report: Json) -> str:
    """What the report compares. Only named players have settings of their own."""
    return "player" if "settings" in report["checkpoints"][0] else "checkpoint"


def _largest_k(report: Json) -> list[str]:
    return [k for k in _ks(report, "pass_at") if k != "1"][-1:]


def _main(report: Json) -> ReportTable:
    largest = _largest_k(report)
    rows = [
        [entry["name"], *_cells(entry, largest), f"{entry['seconds']:,.1f}"]
        for entry in report["checkpoints"]
    ]
    note = (
        f"In brackets are {report['confidence']:.0%} confidence intervals over tasks. "
        "Steps and tokens are per episode. Repeated and invalid are shares of the steps, "
        "and cut off is a share of the replies. Failures and faults count as unsolved."
    )
    return ReportTable("Results", note, [_noun(report), *_header(largest), "seconds"], rows)


def _differences(report: Json) -> ReportTable:
    rows = [
        [
            *(entry["name"], entry["against"]),
            *(_estimate(entry, figure, "+") for figure in ("success", "score")),
            *(f"{entry[count]:,}" for count in ("better", "worse", "tasks")),
        ]
        for entry in report["differences"]
    ]
    header = [_noun(report), "against", "success", "score", "better", "worse", "tasks"]
    note = (
        "Task by task, from the same start states and seeds. An interval that holds 0 leaves "
        "open which is better. Better and worse count the tasks whose success changed."
    )
    return ReportTable("Paired differences", note, header, rows, labels=2)


def _attempts(report: Json) -> ReportTable:
    columns = [(figure, k) for figure in _PASSES for k in _ks(report, figure)]
    rows = [
        [entry["name"], *(_number(entry[figure].get(k), ".3f") for figure, k in columns)]
        for entry in report["checkpoints"]
    ]
    note = (
        "pass@k is the chance that at least one of k attempts at a task succeeds, "
        "and pass^k is the chance that all k succeed."
    )
    header = [_noun(report), *(_PASSES[figure] + k for figure, k in columns)]
    return ReportTable("Several attempts", note, header, rows if _largest_k(report) else [])


def _types(report: Json) -> ReportTable:
    entries = report["checkpoints"]
    largest = _largest_k(report)
    rows = [
        [task_type, entry["name"], *_cells(entry["task_types"][task_type], largest)]
        for task_type in sorted({name for entry in entries for name in entry["task_types"]})
        for entry in entries
        if task_type in entry["task_types"]
    ]
    header = ["type", _noun(report), *_header(largest)]
    return ReportTable("By task type", "The same figures for each type.", header, rows, labels=2)


def _info(report: Json) -> ReportTable:
    rows = [
        [key, entry["name"], f"{info['last']:.4g}", f"{info['mean']:.4g}", f"{info['turns']:,}"]
        for entry in report["checkpoints"]
        for key, info in entry.get("info", {}).items()
    ]
    note = (
        "The numbers that the environment adds to its info. Last is the mean of each episode's "
        "last value, and mean is over the turns that have the number."
    )
    header = ["key", _noun(report), "last", "mean", "turns"]
    return ReportTable("Info", note, header, sorted(rows, key=lambda row: row[0]), labels=2)


def _settings(report: Json) -> ReportTable:
    rows = [[name, _as_typed(value)] for name, value in report["settings"].items()]
    for entry in report["checkpoints"]:
        own = entry.get("settings", {}).items()
        rows += [[f"{name} of {entry['name']}", _as_typed(value)] for name, value in own]
        saved = entry.get("saved_settings", {}).items()
        rows += [[f"{name} of {entry['name']}", json.dumps(value)] for name, value in saved]
    note = "The flags, and the saved settings that stood in for others."
    return ReportTable("Settings", note, ["setting", "value"], rows, labels=2)


def _as_typed(flag: object) -> str:
    return " ".join(map(str, flag)) if isinstance(flag, list) else str(flag)


def _ks(report: Json, figure: str) -> list[str]:
    return sorted({k for entry in report["checkpoints"] for k in entry[figure]}, key=int)


def _header(ks: Sequence[str]) -> list[str]:
    counts = ["episodes", "failures", "faults", "tokens in", "tokens out"]
    shares = ["repeated", "invalid", "cut off"]
    passes = [label + k for label in _PASSES.values() for k in ks]
    return ["success", "score", *passes, "steps", *shares, *counts]


def _cells(figures: Json, ks: Sequence[str]) -> list[str]:
    formats = {"steps": ".1f", "repetition": ".1%", "invalid": ".1%", "cut_off": ".1%"}
    formats |= {"episodes": ",", "failures": ",", "faults": ","}
    formats |= {"input_tokens": ",.0f", "output_tokens": ",.0f"}
    return [
        _estimate(figures, "success"),
        _number(figures["score"], ".3f"),
        *(_number(figures[name].get(k), ".3f") for name in _PASSES for k in ks),
        *(_number(figures.get(name), spec) for name, spec in formats.items()),
    ]


def _estimate(figures: Mapping[str, Any], name: str, sign: str = "") -> str:
    if figures[name] is None:
        return _NONE
    low, high = figures[f"{name}_interval"]
    return f"{figures[name]:{sign}.3f} ({low:{sign}.3f} to {high:{sign}.3f})"


def _number(value: float | None, spec: str) -> str:
    return _NONE if value is None else format(value, spec)
