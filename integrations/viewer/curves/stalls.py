"""Why a run has stalled, judged by its latest metrics.

Some causes leave nothing to learn from, and are always reported. Others, such as invalid actions,
are normal while a model learns. They are reported only once the run has also stopped improving.
"""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, variance
from typing import Literal, NamedTuple

from envhub.integrations.evaluation.reports.curves import Curves

Cause = Literal[
    "not finite",
    "faults",
    "all fail",
    "all succeed",
    "equal rewards",
    "filtered",
    "cut off",
    "invalid",
    "repetition",
    "entropy",
]

_FEW = 5  # iterations, as many as the trainer waits before it warns
_WINDOW = 20  # the fewest iterations whose mean says anything about progress
_MOST = 0.5
_NEARLY_ALL = 0.95
_SOLVED = 0.9
_COLLAPSED = 0.1  # of the highest entropy that the run has had
_PROGRESS = ("train/score", "train/success", "train/reward")
_SHARES: dict[Cause, tuple[str, str, str]] = {
    "cut off": (
        "train/cut_replies",
        "of the replies were cut off",
        "Raise agent.max_tokens, or ask for shorter replies.",
    ),
    "invalid": (
        "train/invalid",
        "of the actions were invalid",
        "Check the prompt and the reply format, try agent.constrain, or start with SFT.",
    ),
    "repetition": (
        "train/repetition",
        "of the actions continued a loop",
        "Show the model more history, or raise agent.temperature or loss.entropy_bonus.",
    ),
}


class Stall(NamedTuple):
    """One cause of a stall, with the iteration and the metric that show it."""

    cause: Cause
    metric: str
    iteration: int
    finding: str
    advice: str


def stalls_of(curves: Curves, imitates: bool = False) -> list[Stall]:
    """The causes that hold at the run's end. A healthy run has none.

    A run that `imitates` a teacher or a reference model needs no differences in its rewards, and
    may learn while its score stays flat.
    """
    run = _Iterations(curves)
    if not run.steps:
        return []
    stalls = [*_not_finite(run), *_faults(run)]
    if imitates:
        is_closer = any(run.is_improving(name, -1) for name in ("train/teacher_kl", "train/kl"))
        if run.has_plateaued() and not is_closer and run.mean("train/success", _FEW) < _SOLVED:
            stalls += _bad_habits(run, _WINDOW)
        return stalls
    without_signal = [*_without_signal(run)]
    if (without_signal or run.has_plateaued()) and run.mean("train/success", _FEW) < _SOLVED:
        count = _FEW if without_signal else _WINDOW
        stalls += [*_collapsed_entropy(run, count), *_bad_habits(run, count)]
    return stalls + without_signal  # last, since the other causes lead to it


class _Iterations:
    """A run's metrics at each training iteration. A value that is missing counts as NaN."""

    def __init__(self, curves: Curves) -> None:
        self._values = {name: dict(points) for name, points in curves.items()}
        trained = [values for name, values in self._values.items() if name.startswith("train/")]
        self.steps = sorted(set[float]().union(*trained))

    @property
    def latest(self) -> int:
        return int(self.steps[-1])

    def has(self, name: str) -> bool:
        """Whether the latest iteration logged this metric."""
        return self.steps[-1] in self._values.get(name, ())

    def last(self, name: str, count: int) -> list[float]:
        """Exactly `count` values, so that a run that is too short passes no test on them."""
        own = self._values.get(name, {})
        values = [own.get(step, math.nan) for step in self.steps[-count:]]
        return [math.nan] * (count - len(values)) + values

    def mean(self, name: str, count: int) -> float:
        return sum(self.last(name, count)) / count

    def is_improving(self, name: str, sign: int = 1) -> bool:
        """Whether a metric, times `sign`, has lately risen by more than its standard error.

        The last quarter of the run is compared with the quarter before it.
        """
        count = max(_WINDOW, len(self.steps) // 4)
        values = [sign * value for value in self.last(name, 2 * count)]
        before = _usable(values[:count])
        after = _usable(values[count:])
        if min(len(before), len(after)) < 2:
            return False
        error = math.sqrt(variance(before) / len(before) + variance(after) / len(after))
        return fmean(after) - fmean(before) > error

    def has_plateaued(self) -> bool:
        is_long = len(self.steps) >= 2 * _WINDOW
        return is_long and not any(map(self.is_improving, _PROGRESS))


def _usable(values: Sequence[float]) -> list[float]:
    return [value for value in values if abs(value) < 1e100]


def _not_finite(run: _Iterations) -> Iterator[Stall]:
    for metric, what in (("train/loss", "loss"), ("train/grad_norm", "gradient")):
        if run.has(metric) and not math.isfinite(run.mean(metric, 1)):
            finding = f"The {what} is not finite in iteration {run.latest}."
            advice = (
                "Such steps are skipped, and ten in a row stop the run. Lower the learning rate, "
                "or check your own rewards, estimator or loss."
            )
            yield Stall("not finite", metric, run.latest, finding, advice)
            return


def _faults(run: _Iterations) -> Iterator[Stall]:
    if run.mean("train/faults", 1) > 0 and not run.has("train/score"):
        finding = f"Every episode of iteration {run.latest} ended in a fault."
    elif (share := _share_of_faults(run)) >= _MOST:
        finding = f"In the last {_FEW} iterations, {share:.0%} of the episodes ended in a fault."
    else:
        return
    advice = "Faults come from the infrastructure, and are not trained on. Each shows its error."
    yield Stall("faults", "train/faults", run.latest, finding, advice)


def _share_of_faults(run: _Iterations) -> float:
    played = run.mean("episodes/played", _FEW)
    if played > 0:
        return run.mean("train/faults", _FEW) / played
    return run.mean("train/ended/fault", _FEW)


def _without_signal(run: _Iterations) -> Iterator[Stall]:
    if run.mean("train/no_signal", _FEW) == 1:
        yield from _equal_rewards(run, "every group", _FEW)
    elif run.mean("train/no_signal", _WINDOW) >= _NEARLY_ALL and run.has_plateaued():
        yield from _equal_rewards(run, "nearly every group", _WINDOW)
    elif run.mean("groups/trained", _FEW) == 0 and run.mean("train/no_signal", _FEW) < 1:
        finding = f"For {_FEW} iterations, no group has been left to train on."
        advice = "The filters drop the episodes that differ. Try fewer filters, or higher limits."
        yield Stall("filtered", "groups/trained", run.latest, finding, advice)


def _equal_rewards(run: _Iterations, which: str, count: int) -> Iterator[Stall]:
    if run.mean("groups/replayed", count) > 0:  # the replay buffer gives those groups a success
        return
    success = run.mean("train/success", count)
    cause: Cause
    if success <= 1 - _NEARLY_ALL:
        cause = "all fail"
        advice = (
            "If the tasks are too hard, try easier ones, more turns, a larger data.group_size, a "
            "reward for partial progress, or a stronger model."
        )
    elif success >= _NEARLY_ALL:
        cause = "all succeed"
        advice = "Training may be done. Otherwise, try harder tasks."
    else:
        cause = "equal rewards"
        advice = (
            "Each task is always or never solved. Try a higher agent.temperature or "
            "loss.entropy_bonus, resample_rounds, or a data.curriculum."
        )
    finding = (
        f"In the last {count} iterations, {success:.0%} of the episodes succeeded. The episodes "
        f"of {which} had equal rewards, so they gave no advantage to learn from."
    )
    yield Stall(cause, "train/no_signal", run.latest, finding, advice)


def _bad_habits(run: _Iterations, count: int) -> Iterator[Stall]:
    for cause, (metric, what, advice) in _SHARES.items():
        share = run.mean(metric, count)
        if share >= _MOST and not run.is_improving(metric, -1):
            finding = f"In the last {count} iterations, {share:.0%} {what}."
            yield Stall(cause, metric, run.latest, finding, advice)


def _collapsed_entropy(run: _Iterations, count: int) -> Iterator[Stall]:
    """Low entropy is a cause only if it makes most groups' episodes alike."""
    highest = max(_usable(run.last("train/entropy", len(run.steps))), default=0)
    entropy = run.mean("train/entropy", count)
    if entropy < _COLLAPSED * highest and run.mean("train/no_signal", count) > _MOST:
        finding = f"The entropy has fallen from {highest:.3f} to {entropy:.3f}."
        advice = (
            "The model hardly explores. Raise loss.entropy_bonus or agent.temperature, or lower "
            "the learning rate."
        )
        yield Stall("entropy", "train/entropy", run.latest, finding, advice)
