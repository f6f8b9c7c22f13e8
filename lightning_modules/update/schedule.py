"""Learning-rate schedules. A schedule is a function of the iteration, so it has no state."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Gt

from envhub.validation import NonNegativeInt, UnitFloat, check, validated


@dataclass(frozen=True, kw_only=True)
@validated
class Schedule:
    """A learning-rate schedule: a factor on every learning rate.

    Attributes:
        warmup: The factor rises to 1 over this many iterations.
        decay: How the factor falls after the warm-up.
        floor: The factor at the end of the decay.
        iterations: The iteration at which the decay ends. By default, `trainer.max_steps`.
    """

    warmup: NonNegativeInt = 0
    decay: Literal["constant", "linear", "cosine"] = "constant"
    floor: UnitFloat = 0.0
    iterations: int | None = None

    def __post_init__(self) -> None:
        check("schedule.iterations", self.iterations, Annotated[int, Gt(self.warmup)] | None)

    def __call__(self, done: int, max_steps: int) -> float:
        """The factor after `done` iterations."""
        if done < self.warmup:
            return (done + 1) / self.warmup
        decay_length = max((self.iterations or max_steps) - self.warmup, 1)
        progress = min((done - self.warmup) / decay_length, 1)
        left = {
            "constant": 1,
            "linear": 1 - progress,
            "cosine": (1 + math.cos(math.pi * progress)) / 2,
        }
        return self.floor + (1 - self.floor) * left[self.decay]
