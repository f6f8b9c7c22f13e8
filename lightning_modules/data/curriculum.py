"""A curriculum by success rate: come back to the tasks that are sometimes solved."""

import random
from collections.abc import Mapping
from dataclasses import dataclass

from envhub.errors import ConfigError
from envhub.validation import UnitFloat, validated

_MAX_TASKS_TRACKED = 10_000


@dataclass(frozen=True, kw_only=True)
@validated
class Curriculum:
    """Revisits the tasks that are sometimes solved, since the others give a group no signal.

    A task with the success rate p is drawn in proportion to p(1 - p).

    Attributes:
        revisit: The chance that a group revisits a task, instead of taking the next in order.
        low: The lowest success rate of a task that is revisited.
        high: The highest success rate of a task that is revisited.
        smoothing: The weight of a task's earlier rate against its latest group's.
    """

    revisit: UnitFloat = 0.5
    low: UnitFloat = 0.1
    high: UnitFloat = 0.9
    smoothing: UnitFloat = 0.3

    def __post_init__(self) -> None:
        if self.low >= self.high:
            raise ConfigError("curriculum.low must be below curriculum.high")

    def choose(self, rates: Mapping[int, float], count: int, rng: random.Random) -> list[int]:
        """The tasks to revisit among `count` draws, each at most once."""
        band = {t: p * (1 - p) + 1e-9 for t, p in rates.items() if self.low <= p <= self.high}
        chosen = []
        for _ in range(count):
            if band and rng.random() < self.revisit:
                chosen += rng.choices(list(band), list(band.values()))
                del band[chosen[-1]]
        return chosen

    def observe(self, rates: dict[int, float], task: int, success: float) -> None:
        """Update the task's entry in `rates` with its latest group's success rate."""
        rates[task] = self.smoothing * rates.pop(task, success) + (1 - self.smoothing) * success
        if len(rates) > _MAX_TASKS_TRACKED:
            del rates[next(iter(rates))]
