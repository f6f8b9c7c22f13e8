"""The KL penalty and its estimators (Schulman 2020)."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from envhub.errors import ConfigError
from envhub.validation import NonNegativeFloat, validated

KLEstimator = Literal["k1", "k2", "k3"]


@dataclass(frozen=True, kw_only=True)
@validated
class KL:
    """A penalty for moving away from a reference model.

    It is estimated on the sampled tokens, under the temperature and constraint of the sampling.

    Attributes:
        weight: The weight of the penalty. At 0, the KL divergence is only measured.
        term: Whether it is added to the `loss`, or subtracted from each token's `reward`.
        estimator: By default `k3` in the loss, and `k1` in the reward.
        reference: A model with the policy's tokenizer. By default, the policy as it starts.
    """

    weight: NonNegativeFloat = 0.01
    term: Literal["loss", "reward"] = "loss"
    estimator: KLEstimator | None = None
    reference: str | None = None

    def __post_init__(self) -> None:
        if self.term == "loss" and self.estimator == "k1":
            raise ConfigError("kl.estimator k1 has no expected gradient as a loss: use k2 or k3")

    @property
    def has_other_reference(self) -> bool:
        """Whether the penalty pulls towards a named model, and not just back to the start."""
        return self.reference not in (None, "policy")

    def __call__(self, logprobs: Tensor, reference: Tensor) -> Tensor:
        """Each token's KL estimate, not multiplied by `weight`."""
        default: KLEstimator = "k3" if self.term == "loss" else "k1"
        return estimate_kl(logprobs - reference, self.estimator or default)


def estimate_kl(log_ratios: Tensor, estimator: KLEstimator = "k3") -> Tensor:
    """Each token's KL estimate. `k3` has verl's limits, so no unlikely token can swamp a step."""
    if estimator == "k3":
        bounded = log_ratios.clamp(-20, 20)
        return ((-bounded).expm1() + bounded).clamp(max=10)
    return log_ratios if estimator == "k1" else log_ratios**2 / 2
