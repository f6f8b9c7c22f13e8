"""The content of a sweep's `report.json`: each run's figures, and their means over seeds."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from envhub.agents.records.codec import Json
from envhub.integrations.sweeps.folder import VERSION, SettingEntry, SweepFolder, SweepIndex
from envhub.integrations.sweeps.records import FIGURES, RunRecord

BREAKDOWNS = {"task_types": "task type", "envs": "environment", "roles": "role"}
"""The parts of a held-out result, by their keys in `summary.json`."""

_TRAINING_METRICS = ("success", "score", "loss", "entropy", "turns", "no_signal")


def sweep_report(folder: SweepFolder, index: SweepIndex, target: float | None) -> Json:
    """The report on the runs of `index`, as far as they have come."""
    records = [RunRecord.read(run) for run in folder.runs(index)]
    by_setting = {s.name: [r for r in records if r.run.setting == s.name] for s in index.settings}
    figures = [name for name in FIGURES if any(f"val/{name}" in r.curves for r in records)]
    first = by_setting[index.settings[0].name]
    report = {
        "version": VERSION,
        "name": folder.path.resolve().name,
        "seeds": index.seeds,
        "figures": figures,
        "target": target,
        "settings": [
            _setting(entry, by_setting[entry.name], first, figures, target)
            for entry in index.settings
        ],
        "runs": [_run(record, folder, figures, target) for record in records],
        "curves": {metric: [*_lines(metric, by_setting)] for metric in _metrics(records, figures)},
    }
    return dict(_finite(report))


def over_seeds(by_seed: Mapping[int, float], faults: Mapping[int, int] = {}) -> Json | None:
    """The mean of one value per seed, with their sample standard deviation and their range.

    Args:
        faults: For each seed, the faults in the validations that its value rests on.
    """
    if not by_seed:
        return None
    values = list(by_seed.values())
    mean, low, high = _mean_and_range(values)
    deviation = stdev(values) if len(values) > 1 and math.isfinite(mean) else None
    by_name = {str(seed): value for seed, value in by_seed.items()}
    figure = {"mean": mean, "sd": deviation, "low": low, "high": high, "by_seed": by_name}
    return figure | {"faults": sum(faults.get(seed, 0) for seed in by_seed)}


def _setting(
    entry: SettingEntry,
    records: Sequence[RunRecord],
    first: Sequence[RunRecord],
    figures: Sequence[str],
    target: float | None,
) -> Json:
    """A setting's figures, over its finished runs. `first` has the runs that it is set against."""
    finished = {record.run.seed: record for record in records if record.is_finished}
    at_end = {seed: record.latest_faults for seed, record in finished.items()}
    result: Json = {
        "name": entry.name,
        "values": entry.values,
        "seeds": list(finished),
        "final": {name: over_seeds(_finals(records, name), at_end) for name in figures},
        "cost": _mean_costs({seed: r.cost_of(r.iterations) for seed, r in finished.items()}),
        **{key: _breakdown(finished, key, at_end) for key in BREAKDOWNS},
    }
    if figures:
        metric = f"val/{figures[0]}"
        curves = {seed: r.curves[metric] for seed, r in finished.items() if metric in r.curves}
        own = _finals(records, figures[0])
        other = {} if records is first else _finals(first, figures[0])
        changes = {seed: own[seed] - other[seed] for seed in own if seed in other}
        at_start = {seed: record.faults_until(0) for seed, record in finished.items()}
        in_all = {seed: record.faults_until(None) for seed, record in finished.items()}
        in_both = {r.run.seed: r.latest_faults + at_end.get(r.run.seed, 0) for r in first}
        result |= {
            "before": over_seeds({seed: c[0] for seed, c in curves.items() if 0 in c}, at_start),
            "over_the_run": over_seeds({s: fmean(c.values()) for s, c in curves.items()}, in_all),
            "difference": over_seeds(changes, in_both),
        }
    if target is not None:
        reached = {seed: cost for seed, r in finished.items() if (cost := _reached(r, target))}
        # A mean of only the runs that got there would flatter the setting.
        is_whole = len(reached) == len(finished)
        result["reached"] = list(reached)
        on_the_way = {seed: _faults_to(target, record) for seed, record in finished.items()}
        result["to_target"] = _mean_costs(reached, on_the_way) if is_whole else {}
    return result


def _finals(records: Sequence[RunRecord], figure: str) -> dict[int, float]:
    return {record.run.seed: record.final[figure] for record in records if figure in record.final}


def _breakdown(finished: Mapping[int, RunRecord], key: str, faults: Mapping[int, int]) -> Json:
    """The final success in each part of the held-out tasks, and the number of its tasks."""
    parts = {seed: record.final.get(key, {}) for seed, record in finished.items()}
    results = {}
    for name in sorted({name for own in parts.values() for name in own}):
        found = {seed: own[name] for seed, own in parts.items() if name in own}
        success = over_seeds({seed: part["success"] for seed, part in found.items()}, faults) or {}
        results[name] = success | {"tasks": min(part["episodes"] for part in found.values())}
    return results


def _reached(record: RunRecord, target: float) -> dict[str, float] | None:
    iteration = record.first_reaching(target)
    return None if iteration is None else record.cost_of(iteration)


def _faults_to(target: float, record: RunRecord) -> int:
    """The faults until the target was reached. Without them, that might have been sooner."""
    return record.faults_until(record.first_reaching(target))


def _mean_costs(costs: Mapping[int, Mapping[str, float]], faults: Mapping[int, int] = {}) -> Json:
    return {
        name: over_seeds({seed: own[name] for seed, own in costs.items()}, faults)
        for name in _shared(list(costs.values()))
    }


def _run(
    record: RunRecord, folder: SweepFolder, figures: Sequence[str], target: float | None
) -> Json:
    final = record.final
    return {
        "setting": record.run.setting,
        "seed": record.run.seed,
        "folder": record.run.folder.relative_to(folder.path).as_posix(),
        "state": record.state,
        "error": record.status.error,
        "seconds": record.status.seconds,
        "cost": record.cost_of(record.iterations),
        "before": record.curves.get(f"val/{figures[0]}", {}).get(0) if figures else None,
        "latest": record.latest() | {name: final[name] for name in figures if name in final},
        "held_out": {key: final.get(key) for key in ("episodes", "faults", "source", "look_ahead")},
        "to_target": None if target is None else _reached(record, target),
        "validations": [{"iteration": at, "faults": n} for at, n in record.validations.items()],
        "faults": {
            "before": record.faults_until(0),
            "latest": record.latest_faults,
            "to_target": 0 if target is None else _faults_to(target, record),
            "all": record.faults_until(None),
        },
    }


def _metrics(records: Sequence[RunRecord], figures: Sequence[str]) -> list[str]:
    """The metrics that get a chart."""
    logged = {name for record in records for name in record.curves}
    by_type = sorted(name for name in logged if name.startswith("val/success/"))
    names = [*(f"val/{n}" for n in figures), *(f"train/{n}" for n in _TRAINING_METRICS), *by_type]
    if any(record.faults_until(None) for record in records):
        names.insert(len(figures), "val/faults")
    return [name for name in names if name in logged]


def _lines(metric: str, by_setting: Mapping[str, Sequence[RunRecord]]) -> Iterator[Json]:
    """A line for each setting's finished runs, one for its unfinished and one for its failed."""
    for setting, records in by_setting.items():
        for state in ("finished", "unfinished", "failed"):
            runs = [record for record in records if record.state == state and record.iterations]
            if runs := [record for record in runs if metric in record.curves]:
                flags = {"finished": state == "finished", "failed": state == "failed"}
                yield {"setting": setting, **flags, **_line(metric, runs)}


def _line(metric: str, runs: Sequence[RunRecord]) -> Json:
    """The mean of some runs. It has only the iterations that they all have, so none drops out."""
    iterations = sorted(_shared([record.curves[metric] for record in runs]))
    costs = [[record.cost_of(at) for record in runs] for at in iterations]
    axes = _shared(costs[-1]) if costs else []
    points = [_mean_and_range([r.curves[metric][at] for r in runs]) for at in iterations]
    phase = metric.partition("/")[0]
    return {
        "seeds": [record.run.seed for record in runs],
        "faults": [sum(record.faults_at(phase, at) for record in runs) for at in iterations],
        "x": {axis: [fmean(own[axis] for own in cost) for cost in costs] for axis in axes},
        **{key: [point[n] for point in points] for n, key in enumerate(("mean", "low", "high"))},
    }


def _mean_and_range(values: Sequence[float]) -> tuple[float, float, float]:
    if not all(map(math.isfinite, values)):  # one run that diverged must show
        return math.nan, math.nan, math.nan
    return fmean(values), min(values), max(values)


def _shared(mappings: Sequence[Mapping[Any, object]]) -> list[Any]:
    """The keys that all of them have."""
    return [key for one in mappings[:1] for key in one if all(key in other for other in mappings)]


def _finite(value: Any) -> Any:
    """Plain data with null for each number that JSON can't hold."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
