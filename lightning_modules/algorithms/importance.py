"""Correcting for a sampler whose probabilities differ from the trainer's."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge
from torch import Tensor

from envhub.lightning_modules.algorithms.aggregation import sequence_sums
from envhub.validation import validated


@dataclass(frozen=True, kw_only=True)
@validated
class ImportanceWeights:
    """Truncated importance sampling (Yao et al. 2025).

    Attributes:
        cap: The largest weight.
        level: Weight each `token` by its own ratio, or by the ratio of its whole `sequence`.
        mask: Give a ratio above the cap the weight 0.
    """

    cap: Annotated[float, Ge(1)] = 2.0
    level: Literal["token", "sequence"] = "token"
    mask: bool = False

    def __call__(self, log_ratios: Tensor, sequences: Tensor) -> Tensor:
        """Each token's weight, given its old log-prob minus the sampler's."""
        if self.level == "sequence":
            log_ratios = sequence_sums(log_ratios, sequences)
        ratios = log_ratios.exp()
        return ratios.where(ratios <= self.cap, 0.0 if self.mask else self.cap)
