"""A sweep's report as remarks and tables of plain text, from which every format is made."""

import json
from collections.abc import Iterator, Sequence

from envhub.agents.records.codec import Json
from envhub.integrations.evaluation.reports.tables import ReportTable
from envhub.integrations.evaluation.reports.totals import COSTS
from envhub.integrations.sweeps.cells import (
    NONE,
    cost_text,
    mean_cost_text,
    noted,
    number_text,
    range_text,
    seeds_text,
    spread_text,
)
from envhub.integrations.sweeps.results import BREAKDOWNS

_SPREAD = "The mean over the finished seeds ± their sample standard deviation."
_HELD_OUT_KEYS = (
    *("env", "env_kwargs", "envs", "tasks", "reward", "user", "setup"),
    *("val_split", "val_tasks", "path", "val_path", "val_size"),
)
_MOST_LISTED = 10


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
    tables = [_main(report), *breakdowns, _differences(report), _target(report), _faults(report)]
    return [table for table in tables if table.rows]


def detail_tables(report: Json) -> list[ReportTable]:
    """The tables of single runs, and of what sets the settings apart."""
    return [table for table in (_runs(report), _failures(report), _values(report)) if table.rows]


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
    if faulted := [run for run in runs if run["faults"]["all"]]:
        counts = [noted(_named([run]), faults=run["faults"]["all"]) for run in faulted]
        yield (
            f"Held-out episodes faulted, and count as unsolved, in: {_listed(counts)}. So a change "
            "may come from faults and not from learning. Beside each figure is the number of "
            "faults in the validations that it rests on."
        )
    if uncounted := [run for run in runs if COSTS.keys() - run["cost"].keys()]:
        yield (
            "Episodes or sampled tokens were not counted, so the charts over them leave out: "
            f"{_named(uncounted)}. Only RL runs with trainer.log_every_n_steps at 1 count them."
        )
    if searching := [run for run in runs if run["held_out"]["look_ahead"]]:
        yield f"A search saw futures that it did not play in: {_named(searching)}."
    if report["target"] is not None and "success" not in report["figures"]:
        yield "No run has a held-out success to set against the target."


def _named(runs: Sequence[Json]) -> str:
    return _listed([f"{run['setting']}, seed {run['seed']}" for run in runs])


def _listed(texts: Sequence[str]) -> str:
    more = [f"and {len(texts) - _MOST_LISTED} more"] if len(texts) > _MOST_LISTED else []
    return "; ".join([*texts[:_MOST_LISTED], *more])


def _main(report: Json) -> ReportTable:
    main, *others = report["figures"]
    rows = [
        [
            *(setting["name"], str(len(setting["seeds"]))),
            *(spread_text(setting["final"][main], setting), range_text(setting["final"][main])),
            *(spread_text(setting["final"][name], setting) for name in others),
            *(spread_text(setting[key], setting) for key in ("before", "over_the_run")),
            mean_cost_text(setting["cost"], "episodes"),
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
            *(spread_text(setting[key].get(name), setting) for name in names),
            spread_text(setting["final"].get("success"), setting),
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
            counts = sum(v > 0 for v in values), sum(v < 0 for v in values)
            higher, lower = (number_text(n, "d", difference["faults"]) for n in counts)
            mean = spread_text(difference, spec="+.3f")
            rows.append([setting["name"], str(len(values)), mean, higher, lower])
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
        faults = sum(run["faults"]["to_target"] for run in runs if run["state"] == "finished")
        reached = noted(f"{len(setting['reached'])} of {len(setting['seeds'])}", faults=faults)
        rows.append(
            [
                *(setting["name"], reached if setting["seeds"] else "no finished run"),
                *(mean_cost_text(setting["to_target"], cost) for cost in COSTS),
                *map(_episodes_needed, runs),
            ]
        )
    note = (
        f"What training had played at the first validation that reached it. {_SPREAD} There is a "
        "mean only if they all reached it. Under each seed are the episodes of that run."
    )
    header = ["setting", "reached", *COSTS, *(f"seed {seed}" for seed in report["seeds"])]
    return ReportTable(f"To a held-out success of {report['target']:g}", note, header, rows)


def _episodes_needed(run: Json) -> str:
    faults = run["faults"]["to_target"]
    if not run["to_target"]:
        text = {"finished": "never", "failed": "failed"}.get(run["state"], "not yet")
        return noted(text, faults=faults)
    caveats = [] if run["state"] == "finished" else [run["state"]]
    return noted(cost_text(run["to_target"], "episodes"), *caveats, faults=faults)


def _faults(report: Json) -> ReportTable:
    rows = []
    for run in report["runs"]:
        if faulted := [entry for entry in run["validations"] if entry["faults"]]:
            counts = [f"{entry['faults']:,} at iteration {entry['iteration']}" for entry in faulted]
            share = f"{len(faulted)} of {len(run['validations'])}"
            rows.append([_named([run]), run["folder"], share, _listed(counts)])
    note = "To train a run again, delete its folder and repeat the sweep's command."
    header = ["run", "folder", "validations", "faulted episodes"]
    return ReportTable("Validations with faults", note, header, rows, labels=len(header))


def _runs(report: Json) -> ReportTable:
    figures = report["figures"]
    rows = [
        [
            *(run["setting"], run["state"], str(run["seed"])),
            number_text(run["before"], ".3f", run["faults"]["before"]),
            *(
                number_text(run["latest"].get(name), ".3f", run["faults"]["latest"])
                for name in figures
            ),
            *(cost_text(run["cost"], name) for name in ("iteration", *COSTS)),
            number_text(run["seconds"], ",.0f"),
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
        [key, *(_as_typed(setting["values"].get(key, NONE)) for setting in settings)]
        for key in _keys(report)
    ]
    header = ["key", *(setting["name"] for setting in settings)]
    note = "The keys in which the settings differ. A run's config.yaml has all of them."
    return ReportTable("Settings", note, header, rows, labels=len(header))


def _keys(report: Json) -> list[str]:
    return sorted({key for setting in report["settings"] for key in setting["values"]})


def _as_typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
