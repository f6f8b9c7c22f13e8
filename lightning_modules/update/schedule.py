"""Learning-rate schedules. One is a function of the iteration, so it has no state to restore."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from envhub.errors import check_choice, check_count, check_range

Decay = Literal["constant", "linear", "cosine"]


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A factor on every learning rate.

    Args:
        warmup: It rises to 1 over this many iterations.
        decay: How it then falls.
        floor: What it falls to.
        iterations: When it gets there. By default, at `trainer.max_steps`.
    """

    warmup: int = 0
    decay: Decay = "constant"
    floor: float = 0.0
    iterations: int | None = None

    def __post_init__(self) -> None:
        check_count("schedule.warmup", self.warmup, 0)
        check_choice("schedule.decay", self.decay, get_args(Decay))
        check_range("schedule.floor", self.floor, 0, 1)
        if self.iterations is not None:
            check_count("schedule.iterations", self.iterations, self.warmup + 1)

    def __call__(self, done: int, max_steps: int) -> float:
        """The factor after `done` iterations."""
        if done < self.warmup:
            return (done + 1) / self.warmup
        progress = min(
            (done - self.warmup) / max((self.iterations or max_steps) - self.warmup, 1), 1
        )
        left = {
            "constant": 1,
            "linear": 1 - progress,
            "cosine": (1 + math.cos(math.pi * progress)) / 2,
        }
        return self.floor + (1 - self.floor) * left[self.decay]
