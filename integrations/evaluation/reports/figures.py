"""From the outcomes of episodes to the content of `report.json`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from envhub.agents.records.codec import Json
from envhub.agents.scoring.summaries import NO_TYPE
from envhub.integrations.evaluation.reports.curves import Curves, curves_json
from envhub.integrations.evaluation.reports.results import EpisodeOutcome
from envhub.integrations.evaluation.reports.statistics import (
    CONFIDENCE,
    Estimate,
    mean_of,
    paired_difference,
    pass_at,
    pass_hat,
)

FORMAT_VERSION = 1
_COMPARED = ("success", "score")
_TaskMeans = dict[str, dict[str, float]]  # by figure, and then by task


@dataclass(frozen=True)
class CheckpointOutcomes:
    """A checkpoint's outcomes, of which at least one is not a fault.

    Attributes:
        replies: By an outcome's id, its replies and how many of them were cut off.
        facts: Further keys for its entry, such as its path.
    """

    name: str
    outcomes: Sequence[EpisodeOutcome]
    seconds: float
    facts: Mapping[str, Any]
    replies: Mapping[int, tuple[int, int]] = field(default_factory=dict)


def make_report(
    setup: Mapping[str, Any],
    checkpoints: Sequence[CheckpointOutcomes],
    training: Mapping[str, Curves],
) -> Json:
    """The content of `report.json`. Each checkpoint is compared with the first and the previous."""
    means = [_task_means(played.outcomes) for played in checkpoints]
    differences = [
        {"name": checkpoints[later].name, "against": checkpoints[earlier].name}
        | _differences(means[later], means[earlier])
        for later in range(1, len(checkpoints))
        for earlier in sorted({0, later - 1})
    ]
    return {
        "version": FORMAT_VERSION,
        **setup,
        "confidence": CONFIDENCE,
        "checkpoints": [_entry(played) for played in checkpoints],
        "differences": differences,
        "training": {run: curves_json(curves) for run, curves in training.items()},
    }


def _entry(played: CheckpointOutcomes) -> Json:
    outcomes = played.outcomes
    # An episode may have ended before its task reported its type.
    type_of = {outcome.task: outcome.task_type for outcome in outcomes if outcome.task_type}
    types = _grouped(outcomes, lambda o: type_of.get(o.task, NO_TYPE)) if type_of else {}
    return {
        "name": played.name,
        **played.facts,
        **_figures(outcomes, played.replies),
        "seconds": played.seconds,
        "terminations": dict(sorted(Counter(o.termination for o in outcomes).items())),
        "source": "; ".join(sorted({outcome.source for outcome in outcomes} - {""})),
        "look_ahead": ", ".join(sorted({outcome.look_ahead for outcome in outcomes} - {""})),
        "task_types": {name: _figures(types[name], played.replies) for name in sorted(types)},
    }


def _figures(outcomes: Sequence[EpisodeOutcome], replies: Mapping[int, tuple[int, int]]) -> Json:
    tasks = _grouped(outcomes, _draw_of)
    finished = [outcome for outcome in outcomes if not outcome.faulted]
    steps = sum(outcome.steps for outcome in finished)
    counts = [replies.get(outcome.id, (0, 0)) for outcome in finished]
    figures: Json = {}
    for figure, by_task in _task_means(outcomes).items():
        figures |= _with_interval(figure, mean_of(list(by_task.values())))
    return figures | {
        **_attempts(tasks.values()),
        "tasks": len(tasks),
        "episodes": len(outcomes),
        "failures": sum(outcome.kind == "failed" for outcome in outcomes),
        "faults": len(outcomes) - len(finished),
        "steps": steps / max(len(finished), 1),
        "repetition": sum(outcome.repeated for outcome in finished) / max(steps, 1),
        "invalid": sum(outcome.invalid for outcome in finished) / max(steps, 1),
        "cut_off": sum(cut for _, cut in counts) / max(sum(count for count, _ in counts), 1),
        "input_tokens": _mean_of_known(outcome.input_tokens for outcome in finished),
        "output_tokens": _mean_of_known(outcome.output_tokens for outcome in finished),
    }


def _attempts(tasks: Iterable[Sequence[EpisodeOutcome]]) -> Json:
    """pass@k and pass^k for the group's size and powers of two, over tasks that have k episodes."""
    counts = [(sum(outcome.success for outcome in group), len(group)) for group in tasks]
    most = max(episodes for _, episodes in counts)
    ks = {most, *(2**power for power in range(most.bit_length()))}

    def by_k(estimate: Callable[[int, int, int], float], ks: set[int]) -> dict[str, float]:
        return {
            str(k): fmean(estimate(k, wins, episodes) for wins, episodes in counts if episodes >= k)
            for k in sorted(ks)
        }

    # Published tables of pass^k have each k up to 4.
    return {"pass_at": by_k(pass_at, ks), "pass_hat": by_k(pass_hat, ks | {min(3, most)})}


def _differences(after: _TaskMeans, before: _TaskMeans) -> Json:
    now = after["success"]
    then = before["success"]
    changes = [now[task] - then[task] for task in now.keys() & then.keys()]
    entry: Json = {
        "tasks": len(changes),
        "better": sum(change > 0 for change in changes),
        "worse": sum(change < 0 for change in changes),
    }
    for figure in _COMPARED:
        entry |= _with_interval(figure, paired_difference(after[figure], before[figure]))
    return entry


def _with_interval(name: str, estimate: Estimate | None) -> Json:
    interval = [estimate.low, estimate.high] if estimate else None
    return {name: estimate.mean if estimate else None, f"{name}_interval": interval}


def _grouped(
    outcomes: Iterable[EpisodeOutcome], key: Callable[[EpisodeOutcome], str]
) -> dict[str, list[EpisodeOutcome]]:
    groups = defaultdict[str, list[EpisodeOutcome]](list)
    for outcome in outcomes:
        groups[key(outcome)].append(outcome)
    return groups


def _draw_of(outcome: EpisodeOutcome) -> str:
    """What tells tasks apart. A task that is drawn twice, by its weight, counts twice."""
    return f"{outcome.task} {outcome.task_seed}"


def _task_means(outcomes: Iterable[EpisodeOutcome]) -> _TaskMeans:
    tasks = _grouped(outcomes, _draw_of).items()
    return {
        figure: {task: fmean([getattr(o, figure) or 0 for o in group]) for task, group in tasks}
        for figure in _COMPARED
    }


def _mean_of_known(values: Iterable[int | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
