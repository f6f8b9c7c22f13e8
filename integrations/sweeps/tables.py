"""A sweep's report as remarks and tables of plain text, from which every format is made."""

import json
from collections.abc import Iterator, Sequence

from envhub.agents.records.codec import Json
from envhub.integrations.evaluation.reports.tables import ReportTable
from envhub.integrations.sweeps.records import COSTS
from envhub.integrations.sweeps.results import BREAKDOWNS

_NONE = "-"
_SPREAD = "The mean over the finished seeds ± their sample standard deviation."
_HELD_OUT_KEYS = (
    *("env", "env_kwargs", "envs", "tasks", "reward", "user", "setup"),
    *("val_split", "val_tasks", "path", "val_path", "val_size"),
)
_MOST_RUNS_NAMED = 10


def title_of(report: Json) -> str:
    return f"Sweep {report['name']}"


def remarks_on(report: Json) -> list[str]:
    """What was run, and what a reader must know to weigh the figures."""
    runs = report["runs"]
    finished = sum(run["state"] == "finished" for run in runs)
    facts = f"Finished runs: {finished} of {len(runs)}. Seeds: {seeds_text(report['seeds'])}."
    for key, label in (("episodes", "Held-out tasks"), ("source", "Data")):
        if values := sorted({run["held_out"][key] for run in runs if run["held_out"][key]}):
            facts += f" {label}: {'; '.join(map(str, values))}."
    return [facts, *_caveats(report)]


def result_tables(report: Json) -> list[ReportTable]:
    """The tables that compare the settings, with the main table first."""
    if not report["figures"]:
        return []
    breakdowns = (_breakdown(report, key, noun) for key, noun in BREAKDOWNS.items())
    tables = [_main(report), *breakdowns, _differences(report), _target(report)]
    return [table for table in tables if table.rows]


def detail_tables(report: Json) -> list[ReportTable]:
    """The tables of single runs, and of what sets the settings apart."""
    return [table for table in (_runs(report), _failures(report), _values(report)) if table.rows]


def seeds_text(seeds: Sequence[int | str]) -> str:
    numbers = [int(seed) for seed in seeds]
    if len(numbers) > 2 and numbers == list(range(numbers[0], numbers[-1] + 1)):
        return f"{numbers[0]} to {numbers[-1]}"
    return ", ".join(map(str, numbers)) or "none"


def _caveats(report: Json) -> Iterator[str]:
    runs = report["runs"]
    for state in ("failed", "unfinished", "not started"):
        if left_out := [run for run in runs if run["state"] == state]:
            yield f"{state.capitalize()}, and so in no table of means: {_named(left_out)}."
    settings = [setting for setting in report["settings"] if setting["seeds"]]
    if len({tuple(setting["seeds"]) for setting in settings}) > 1:
        listed = "; ".join(f"{s['name']} has {seeds_text(s['seeds'])}" for s in settings)
        yield f"The means are over different seeds: {listed}."
    keys = [key for key in _keys(report) if key.startswith("data.")]
    if held_out := [key for key in keys if key.split(".")[1] in _HELD_OUT_KEYS]:
        yield f"The settings differ in {', '.join(held_out)}, so their held-out tasks may differ."
    if faulted := [run for run in runs if run["held_out"]["faults"]]:
        yield f"Held-out episodes faulted, and count as unsolved, in: {_named(faulted)}."
    if searching := [run for run in runs if run["held_out"]["look_ahead"]]:
        yield f"A search saw futures that it did not play in: {_named(searching)}."
    if report["target"] is not None and "success" not in report["figures"]:
        yield "No run has a held-out success to set against the target."


def _named(runs: Sequence[Json]) -> str:
    names = [f"{run['setting']}, seed {run['seed']}" for run in runs[:_MOST_RUNS_NAMED]]
    more = [f"and {len(runs) - len(names)} more"] if len(runs) > len(names) else []
    return "; ".join([*names, *more])


def _main(report: Json) -> ReportTable:
    main, *others = report["figures"]
    rows = [
        [
            *(setting["name"], str(len(setting["seeds"]))),
            *(_spread(setting["final"][main], setting), _range(setting["final"][main])),
            *(_spread(setting["final"][name], setting) for name in others),
            *(_spread(setting[key], setting) for key in ("before", "over_the_run")),
            _spread(setting["cost"].get("episodes"), spec=",.0f"),
        ]
        for setting in report["settings"]
    ]
    header = ["setting", "seeds", main, "lowest to highest", *others, "before", "over the run"]
    header.append("episodes")
    note = (
        f"{_SPREAD} Before is the held-out {main} before training, and over the run is its mean "
        "over all validations. Episodes are those played in training."
    )
    return ReportTable("Final held-out results", note, header, rows)


def _breakdown(report: Json, key: str, noun: str) -> ReportTable:
    settings = report["settings"]
    names = sorted({name for setting in settings for name in setting[key]})
    rows = [
        [
            *(setting["name"], str(len(setting["seeds"]))),
            *(_spread(setting[key].get(name), setting) for name in names),
            _spread(setting["final"].get("success"), setting),
        ]
        for setting in (settings if names else ())
    ]
    header = ["setting", "seeds"]
    for name in names:
        counts = sorted({s[key][name]["tasks"] for s in settings if name in s[key]})
        header.append(f"{name} ({' or '.join(map(str, counts))})")
    note = f"{_SPREAD} In parentheses is the number of held-out tasks."
    return ReportTable(f"Final success by {noun}", note, [*header, "all"], rows)


def _differences(report: Json) -> ReportTable:
    first, *others = report["settings"]
    main = report["figures"][0]
    rows = []
    for setting in others:
        if difference := setting["difference"]:
            values = [value or 0 for value in difference["by_seed"].values()]
            counts = len(values), sum(v > 0 for v in values), sum(v < 0 for v in values)
            seeds, higher, lower = map(str, counts)
            rows.append([setting["name"], seeds, _spread(difference, spec="+.3f"), higher, lower])
    note = (
        f"A run's final {main} minus that of {first['name']} with the same seed: the mean ± the "
        "sample standard deviation, over the seeds that both have finished. Higher and lower count "
        "seeds."
    )
    header = ["setting", "seeds", main, "higher", "lower"]
    return ReportTable(f"Differences from {first['name']}", note, header, rows)


def _target(report: Json) -> ReportTable:
    if report["target"] is None or "success" not in report["figures"]:
        return ReportTable("", "", [], [])
    rows = []
    for setting in report["settings"]:
        runs = [run for run in report["runs"] if run["setting"] == setting["name"]]
        rows.append(
            [
                *(setting["name"], f"{len(setting['reached'])} of {len(setting['seeds'])}"),
                *(_spread(setting["to_target"].get(cost), spec=",.0f") for cost in COSTS),
                "; ".join(map(_episodes_needed, runs)),
            ]
        )
    note = (
        f"What training had played at the first validation that reached it. {_SPREAD} There is a "
        "mean only if they all reached it."
    )
    header = ["setting", "reached", *COSTS, f"episodes with seeds {seeds_text(report['seeds'])}"]
    return ReportTable(f"To a held-out success of {report['target']:g}", note, header, rows)


def _episodes_needed(run: Json) -> str:
    if run["to_target"]:
        return _number(run["to_target"].get("episodes"), ",")
    return {"finished": "never", "failed": "failed"}.get(run["state"], "not yet")


def _runs(report: Json) -> ReportTable:
    figures = report["figures"]
    rows = [
        [
            *(run["setting"], run["state"], str(run["seed"])),
            _number(run["before"], ".3f"),
            *(_number(run["latest"].get(name), ".3f") for name in figures),
            *(_number(run["cost"].get(name), ",") for name in ("iteration", *COSTS)),
            _number(run["seconds"], ",.0f"),
        ]
        for run in report["runs"]
    ]
    header = ["setting", "state", "seed", "before", *figures, "iterations", *COSTS, "seconds"]
    note = "Each run's first and latest validation, and all that its training has played so far."
    return ReportTable("Runs", note, header, rows, labels=2)


def _failures(report: Json) -> ReportTable:
    failed = (run for run in report["runs"] if run["error"])
    rows = [[_named([run]), run["error"], f"{run['folder']}/fit.log"] for run in failed]
    note = "The same command tries them again."
    return ReportTable("Failures", note, ["run", "error", "log"], rows, labels=3)


def _values(report: Json) -> ReportTable:
    settings = report["settings"]
    rows = [
        [key, *(_as_typed(setting["values"].get(key, _NONE)) for setting in settings)]
        for key in _keys(report)
    ]
    header = ["key", *(setting["name"] for setting in settings)]
    note = "The keys in which the settings differ. A run's config.yaml has all of them."
    return ReportTable("Settings", note, header, rows, labels=len(header))


def _keys(report: Json) -> list[str]:
    return sorted({key for setting in report["settings"] for key in setting["values"]})


def _as_typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _spread(figure: Json | None, setting: Json | None = None, spec: str = ".3f") -> str:
    """A mean and its spread. If it lacks some of the setting's seeds, it names those it has."""
    if figure is None:
        return _NONE
    if figure["mean"] is None:
        return "not finite"
    text = format(figure["mean"], spec)
    if figure["sd"] is not None:
        text += f" ± {figure['sd']:{spec.lstrip('+')}}"
    if setting and len(figure["by_seed"]) < len(setting["seeds"]):
        text += f" (seeds: {seeds_text(list(figure['by_seed']))})"
    return text


def _range(figure: Json | None) -> str:
    is_known = figure and figure["mean"] is not None
    return f"{figure['low']:.3f} to {figure['high']:.3f}" if figure and is_known else _NONE


def _number(value: float | None, spec: str) -> str:
    return _NONE if value is None else format(value, spec)
