"""A penalty for straying from a reference model."""

from dataclasses import dataclass
from typing import Literal, get_args

from torch import Tensor

from envhub.errors import ConfigError, check_choice, check_range

KLEstimator = Literal["k1", "k2", "k3"]


@dataclass(frozen=True, kw_only=True)
class KL:
    """Estimated on the sampled tokens (Schulman 2020), under the same temperature and constraint.

    Args:
        weight: Its weight. At 0 it is only measured.
        term: Whether it is added to the `loss`, or taken from each token's `reward`.
        estimator: By default `k3` in the loss, and `k1` in the reward.
        reference: A model with the policy's tokenizer. By default, the policy as it starts.
    """

    weight: float = 0.01
    term: Literal["loss", "reward"] = "loss"
    estimator: KLEstimator | None = None
    reference: str | None = None

    def __post_init__(self) -> None:
        check_range("kl.weight", self.weight)
        check_choice("kl.term", self.term, ("loss", "reward"))
        check_choice("kl.estimator", self.estimator, (*get_args(KLEstimator), None))
        if self.term == "loss" and self.estimator == "k1":
            raise ConfigError("kl.estimator k1 has no expected gradient as a loss: use k2 or k3")

    def __call__(self, logprobs: Tensor, reference: Tensor) -> Tensor:
        """Per token, before `weight`."""
        usual: KLEstimator = "k3" if self.term == "loss" else "k1"
        return estimate_kl(logprobs - reference, self.estimator or usual)


def estimate_kl(log_ratios: Tensor, estimator: KLEstimator = "k3") -> Tensor:
    """`k3` has verl's limits, which keep one unlikely token from swamping a step."""
    if estimator == "k3":
        bounded = log_ratios.clamp(-20, 20)
        return ((-bounded).expm1() + bounded).clamp(max=10)
    return log_ratios if estimator == "k1" else log_ratios**2 / 2
