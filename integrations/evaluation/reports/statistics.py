"""Estimates from one value per task, since the episodes of a task are not independent."""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple, TypeVar

Key = TypeVar("Key")

CONFIDENCE = 0.95
_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)


class Estimate(NamedTuple):
    """A mean over tasks, and its confidence interval."""

    mean: float
    low: float
    high: float


def mean_of(values: Sequence[float]) -> Estimate:
    """The mean of values from 0 to 1, with its interval.

    If all are 0 or 1, the interval is Agresti and Coull's (1998).
    """
    return _estimate(values, 0.0, 1.0, _Z**2 / 2)


def paired_difference(after: Mapping[Key, float], before: Mapping[Key, float]) -> Estimate | None:
    """The mean change over the tasks that both have, with its interval.

    For 0s and 1s, the interval is Bonett and Price's (2012).
    """
    changes = [value - before[task] for task, value in after.items() if task in before]
    return _estimate(changes, -1.0, 1.0, 1.0) if changes else None


def pass_at(k: int, successes: int, episodes: int) -> float:
    """The chance that `k` of a task's episodes, drawn without replacement, hold a success.

    It is unbiased for the chance of a success in `k` fresh attempts (Chen et al. 2021).
    """
    return 1 - math.comb(episodes - successes, k) / math.comb(episodes, k)


def pass_hat(k: int, successes: int, episodes: int) -> float:
    """pass^k: the chance that `k` of a task's episodes, drawn without replacement, all succeed.

    It is unbiased for the chance that `k` fresh attempts all succeed (Yao et al. 2024).
    """
    return math.comb(successes, k) / math.comb(episodes, k)


def _estimate(values: Sequence[float], low: float, high: float, weight: float) -> Estimate:
    """A normal interval, after adding `weight` pseudo-tasks at each end of the range.

    Without them, a few tasks that happen to agree would give an interval of no width.
    """
    low = min(low, *values)
    high = max(high, *values)
    count = len(values) + 2 * weight
    center = (math.fsum(values) + weight * (low + high)) / count
    squares = math.fsum((value - center) ** 2 for value in values)
    squares += weight * ((low - center) ** 2 + (high - center) ** 2)
    margin = _Z * math.sqrt(squares) / count
    return Estimate(fmean(values), max(center - margin, low), min(center + margin, high))
