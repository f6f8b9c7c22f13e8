"""Correcting for a sampler whose probabilities differ from the trainer's."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from envhub.errors import check_choice, check_range
from envhub.lightning_modules.algorithms.aggregation import sequence_sums


@dataclass(frozen=True, kw_only=True)
class ImportanceWeights:
    """Truncated importance sampling (Yao et al. 2025).

    Args:
        cap: The largest weight.
        level: Weigh each `token` by its own ratio, or by that of its whole `sequence`.
        mask: Give a ratio above the cap the weight 0.
    """

    cap: float = 2.0
    level: Literal["token", "sequence"] = "token"
    mask: bool = False

    def __post_init__(self) -> None:
        check_range("importance.cap", self.cap, 1)
        check_choice("importance.level", self.level, ("token", "sequence"))

    def __call__(self, log_ratios: Tensor, sequences: Tensor) -> Tensor:
        """From each token's old log-prob less the sampler's, to its weight."""
        if self.level == "sequence":
            log_ratios = sequence_sums(log_ratios, sequences)
        ratios = log_ratios.exp()
        return ratios.where(ratios <= self.cap, 0.0 if self.mask else self.cap)
