"""Policy losses, per sampled token."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from envhub.errors import ConfigError, check_range
from envhub.lightning_modules.algorithms.aggregation import Mode

_MAX_LOG_RATIO = 20.0  # beyond it, a ratio could overflow, and 0 times that would be NaN


class LossInputs(NamedTuple):
    """Each has one value per sampled token.

    Attributes:
        old_logprobs: Those of the weights before this iteration's update.
        advantages: With any importance weight already multiplied in.
        sequence_log_ratios: For a loss that `uses_sequences`, the mean of `logprobs` less
            `old_logprobs` over the token's sequence, without a gradient.
        uniform_kls: Where a constraint lists the tokens to choose from, the KL divergence of an
            even choice among them from the policy's. It is 0 in free text.
    """

    logprobs: Tensor
    old_logprobs: Tensor
    advantages: Tensor
    entropies: Tensor
    sequence_log_ratios: Tensor | None = None
    uniform_kls: Tensor | float = 0.0


class TokenLosses(NamedTuple):
    """Per sampled token: the loss to minimise, and whether clipping took away its gradient."""

    losses: Tensor
    clipped: Tensor


class Loss(ABC):
    """Subclass it, and name the subclass as a config's `loss`.

    Attributes:
        uses_sequences: Set it to be given `sequence_log_ratios`.
        usual_aggregation: The mode of aggregation where the config names none.
    """

    uses_sequences: ClassVar[bool] = False
    usual_aggregation: ClassVar[Mode] = "token_mean"

    @property
    def needs_advantage(self) -> bool:
        """Whether a token's loss is 0 if its advantage is. Turns with none are then skipped."""
        return False

    @abstractmethod
    def __call__(self, tokens: LossInputs) -> TokenLosses:
        """Each token's loss. The trainer aggregates them over an optimiser step."""


@dataclass(frozen=True, kw_only=True)
class ClippedLoss(Loss):
    """PPO's clipped objective (Schulman et al. 2017), with two terms that keep it exploring.

    Args:
        clip_low: The ratio to the old policy is clipped below at 1 - `clip_low`,
        clip_high: and above at 1 + `clip_high`.
        dual_clip: A cap on the ratio where the advantage is negative (Ye et al. 2020).
        entropy_bonus: The weight of each token's entropy.
        barrier: The weight of each token's uniform KL, the log barrier of Agarwal et al. (2021).
            The entropy's pull on a choice fades as the choice becomes rare, and this one's doesn't.
    """

    clip_low: float = 0.2
    clip_high: float = 0.2
    dual_clip: float | None = None
    entropy_bonus: float = 0.0
    barrier: float = 0.0

    def __post_init__(self) -> None:
        check_range("clip_low", self.clip_low, 0, 1)
        check_range("clip_high", self.clip_high)
        check_range("entropy_bonus", self.entropy_bonus)
        check_range("barrier", self.barrier)
        if self.dual_clip is not None and not 1 < self.dual_clip < torch.inf:
            raise ConfigError(f"dual_clip must be above 1, or null, not {self.dual_clip}")

    @property
    def needs_advantage(self) -> bool:
        is_unchanged = type(self).__call__ is ClippedLoss.__call__  # a subclass may add terms
        return is_unchanged and not (self.entropy_bonus or self.barrier)

    def __call__(self, tokens: LossInputs) -> TokenLosses:
        ratio = self._log_ratios(tokens).clamp(max=_MAX_LOG_RATIO).exp()
        advantages = tokens.advantages
        plain = -advantages * ratio
        losses = torch.maximum(
            plain, -advantages * ratio.clamp(1 - self.clip_low, 1 + self.clip_high)
        )
        if self.dual_clip:
            losses = losses.where(advantages >= 0, losses.minimum(-self.dual_clip * advantages))
        exploration = self.barrier * tokens.uniform_kls - self.entropy_bonus * tokens.entropies
        return TokenLosses(losses + exploration, losses != plain)

    def _log_ratios(self, tokens: LossInputs) -> Tensor:
        return tokens.logprobs - tokens.old_logprobs


@dataclass(frozen=True, kw_only=True)
class GSPO(ClippedLoss):
    """The clipped objective on a whole sequence's mean ratio (Zheng et al. 2025)."""

    clip_low: float = 3e-4
    clip_high: float = 4e-4

    uses_sequences = True
    usual_aggregation = "seq_mean_token_mean"

    def _log_ratios(self, tokens: LossInputs) -> Tensor:
        """The sequence's in value, and the token's own in gradient."""
        assert tokens.sequence_log_ratios is not None
        return tokens.sequence_log_ratios + (tokens.logprobs - tokens.logprobs.detach())
