"""Choosing pairs of a better and a worse episode, for DPO here and in other trainers."""

from collections.abc import Iterable
from typing import TypeVar

_T = TypeVar("_T")

_ROUNDING = 1e-9


def best_with_worst(
    scored: Iterable[tuple[float, _T]], min_gap: float = 0.0, limit: int | None = None
) -> list[tuple[_T, _T]]:
    """One task's pairs: the best with the worst, the second best with the second worst, and so on.

    Args:
        scored: The task's episodes, each after its score.
        min_gap: The smallest difference between a pair's scores. Equal scores never make a pair.
        limit: The most pairs.
    """
    gap = max(min_gap - _ROUNDING, _ROUNDING)
    ranked = sorted(scored, key=lambda entry: -entry[0])
    ends = zip(ranked, reversed(ranked), strict=True)
    return [(good, bad) for (high, good), (low, bad) in ends if high - low >= gap][:limit]
