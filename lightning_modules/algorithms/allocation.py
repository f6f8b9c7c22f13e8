"""Placing an episode's rewards on its sampled tokens."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from envhub.agents import Trajectory
from envhub.errors import ConfigError
from envhub.lightning_modules.algorithms.advantages import Floats
from envhub.validation import UnitFloat, validated

Mode = Literal["turns", "last_token", "uniform_positive", "discounted"]


@dataclass(frozen=True, kw_only=True)
@validated
class Allocation:
    """Places an episode's rewards on its sampled tokens, as in OpenManus-RL. R is their total.

    Attributes:
        mode: `turns` leaves each turn's reward on its own last token. `last_token` puts R on the
            episode's last. `uniform_positive` spreads a positive R over all tokens. `discounted`
            spreads R over each turn, so the total is no longer R.
        gamma: With `discounted`, the discount for each sampled token of the later turns.
    """

    mode: Mode = "turns"
    gamma: UnitFloat | None = None

    def __post_init__(self) -> None:
        if (self.gamma is None) == (self.mode == "discounted"):
            raise ConfigError("set allocation.gamma with mode: discounted, and only then")

    def __call__(self, trajectory: Trajectory) -> list[Floats]:
        """For each turn, a reward per sampled token."""
        lengths = [len(turn.tokens.response_ids) for turn in trajectory.turns if turn.tokens]
        total = trajectory.reward
        if self.gamma is not None:
            later = sum(lengths) - np.cumsum(lengths)
            return [
                np.full(n, total * self.gamma**k / n) for n, k in zip(lengths, later, strict=True)
            ]
        if self.mode == "uniform_positive" and total > 0:
            return [np.full(n, total / sum(lengths)) for n in lengths]
        ends = [turn.reward for turn in trajectory.turns]
        if self.mode != "turns":
            ends = [0.0] * (len(ends) - 1) + [total]
        return [np.append(np.zeros(n - 1), end) for n, end in zip(lengths, ends, strict=True)]
