"""Drawing tasks by the weights that an environment gives them."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from envhub.errors import ConfigError


def checked_weights(env: str, weights: ArrayLike | None, tasks: int) -> NDArray[np.float64] | None:
    """An environment's `task_weights` as an array. They must be a weight for each of its tasks."""
    if weights is None:
        return None
    problem = f"{env}: task_weights must be {tasks:,} finite numbers, none negative and not all 0"
    try:
        array = np.asarray(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise ConfigError(problem) from error
    if array.shape != (tasks,) or (array < 0).any() or not 0 < array.sum() < np.inf:
        raise ConfigError(problem)
    return array


def draw_by_weight(totals: NDArray[np.float64], seed: int) -> int:
    """An index with a chance in proportion to its weight. `totals` are the cumulative weights."""
    point = np.random.default_rng(seed).random() * totals[-1]
    return int(totals.searchsorted(point, side="right"))
