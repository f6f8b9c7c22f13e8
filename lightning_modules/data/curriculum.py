"""A curriculum by success rate: come back to the tasks that are sometimes solved."""

import random
from collections.abc import Mapping
from dataclasses import dataclass

from envhub.errors import ConfigError, check_range

_MAX_TASKS_TRACKED = 10_000


@dataclass(frozen=True, kw_only=True)
class Curriculum:
    """A task that is always or never solved gives its group no signal, and waits for its next turn.

    Args:
        revisit: The chance that a group goes to a task in the band, if there is one, and not to the
            next in order.
        low: The band's lowest success rate,
        high: and its highest. Within it, a task of rate p is drawn in proportion to p(1 - p).
        smoothing: The weight of a task's earlier rate against its latest group's.
    """

    revisit: float = 0.5
    low: float = 0.1
    high: float = 0.9
    smoothing: float = 0.3

    def __post_init__(self) -> None:
        for name in ("revisit", "low", "high", "smoothing"):
            check_range(f"curriculum.{name}", getattr(self, name), 0, 1)
        if self.low >= self.high:
            raise ConfigError("curriculum.low must be below curriculum.high")

    def choose(self, rates: Mapping[int, float], count: int, rng: random.Random) -> list[int]:
        """The tasks to revisit among `count` draws, each at most once."""
        band = {t: p * (1 - p) + 1e-9 for t, p in rates.items() if self.low <= p <= self.high}
        chosen = []
        for _ in range(count):
            if band and rng.random() < self.revisit:
                chosen += rng.choices([*band], [*band.values()])
                del band[chosen[-1]]
        return chosen

    def observe(self, rates: dict[int, float], task: int, success: float) -> None:
        rates[task] = self.smoothing * rates.pop(task, success) + (1 - self.smoothing) * success
        if len(rates) > _MAX_TASKS_TRACKED:
            del rates[next(iter(rates))]
