"""Choosing the points of a long curve that are enough to draw it. No value is ever changed."""

import math
from collections.abc import Sequence
from itertools import pairwise


def kept_points(values: Sequence[float], limit: int) -> Sequence[int]:
    """The indices of at most `limit` values, in order. The limit must be at least 5.

    They are the first and the last, and from each stretch between them the lowest, the highest
    and the first that is not finite. So a spike or a divergence is never lost.
    """
    if len(values) <= limit:
        return range(len(values))
    size = math.ceil(len(values) / ((limit - 2) // 3))
    kept = {0, len(values) - 1}
    for start in range(0, len(values), size):
        stretch = range(start, min(start + size, len(values)))
        finite = [n for n in stretch if math.isfinite(values[n])]
        if finite:
            kept.add(min(finite, key=values.__getitem__))
            kept.add(max(finite, key=values.__getitem__))
        if len(finite) < len(stretch):
            kept.add(next(n for n in stretch if not math.isfinite(values[n])))
    return sorted(kept)


def stretch_means(values: Sequence[float], kept: Sequence[int]) -> list[tuple[float, int]]:
    """For each kept index, the mean and the count of the finite values since the previous one.

    Smoothing needs these. The kept values alone are extremes, so their mean would mislead.
    """
    means = []
    for previous, index in pairwise([-1, *kept]):
        finite = [value for value in values[previous + 1 : index + 1] if math.isfinite(value)]
        mean = sum(value / len(finite) for value in finite)
        means.append((float(f"{mean:.6g}"), len(finite)))
    return means
