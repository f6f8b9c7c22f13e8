"""Policy losses, per sampled token."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import torch
from annotated_types import Gt
from torch import Tensor

from envhub.errors import ConfigError, describe, naming
from envhub.lightning_modules.algorithms.aggregation import Mode
from envhub.validation import NonNegativeFloat, UnitFloat, validated

_MAX_LOG_RATIO = 20.0  # beyond it, a ratio could overflow, and 0 times that would be NaN


class LossInputs(NamedTuple):
    """What a loss receives. Each tensor has one value per sampled token.

    Attributes:
        logprobs: The current policy's log-probs, with a gradient.
        old_logprobs: The log-probs under the weights before this iteration's update.
        advantages: The advantages, with any importance weight already multiplied in.
        entropies: The entropy of the distribution that each token was drawn from.
        sequence_log_ratios: For a loss that `uses_sequences`, the mean of `logprobs` minus
            `old_logprobs` over the token's sequence, without a gradient.
        uniform_kls: KL(uniform, policy) over the tokens that a constraint lists; 0 in free text.
        reference_logprobs: The reference model's log-probs, if the run has a `kl`.
        teacher_logprobs: The teacher's log-probs, if the run has a `teacher`.
        turns: The index of the token's turn within its episode, from 0.
        episodes: The number of the token's episode within the iteration.
    """

    logprobs: Tensor
    old_logprobs: Tensor
    advantages: Tensor
    entropies: Tensor
    sequence_log_ratios: Tensor | None = None
    uniform_kls: Tensor | float = 0.0
    reference_logprobs: Tensor | None = None
    teacher_logprobs: Tensor | None = None
    turns: Tensor | None = None
    episodes: Tensor | None = None


class _LossPair(NamedTuple):
    losses: Tensor
    clipped: Tensor


class TokenLosses(_LossPair):
    """What a loss returns. It unpacks as `losses, clipped`.

    Attributes:
        losses: Each token's loss.
        clipped: Whether clipping removed the token's gradient.
        metrics: By name, a value for each token, or one for all. Its mean over the tokens that
            were not forced is logged as `train/loss/NAME`.
    """

    metrics: Mapping[str, Tensor | float]

    def __new__(
        cls, losses: Tensor, clipped: Tensor, metrics: Mapping[str, Tensor | float] | None = None
    ) -> Self:
        self = super().__new__(cls, losses, clipped)
        self.metrics = metrics or {}
        return self

    def _replace(self, **changes: Any) -> Self:
        fields: dict[str, Any] = {**self._asdict(), "metrics": self.metrics, **changes}
        return type(self)(**fields)


class Loss(ABC):
    """Turns advantages into a loss for each token. Name a subclass as a config's `loss`.

    Attributes:
        uses_sequences: Whether the loss needs `sequence_log_ratios`.
        usual_aggregation: The aggregation mode to use if the config names none.
    """

    uses_sequences: ClassVar[bool] = False
    usual_aggregation: ClassVar[Mode] = "token_mean"

    @property
    def needs_advantage(self) -> bool:
        """Whether a token's loss is 0 if its advantage is. If so, such turns are skipped."""
        return False

    @abstractmethod
    def __call__(self, tokens: LossInputs) -> TokenLosses:
        """Each token's loss. The trainer aggregates them over an optimizer step."""


def apply_loss(loss: Loss, tokens: LossInputs) -> tuple[Tensor, dict[str, Tensor]]:
    """Each token's loss and metrics, with the shapes of a user's results checked.

    It runs on a pack without tokens too: under ZeRO-3, all ranks' backward passes must be alike.
    """
    logprobs = tokens.logprobs
    who = f"the loss {type(loss).__name__}"
    with naming("loss", loss):
        result = loss(tokens)
    if not (isinstance(result, tuple | list) and len(result) == len(TokenLosses._fields)):
        raise ConfigError(f"{who} must return TokenLosses, not a {type(result).__name__}")
    losses, clipped = result
    if not isinstance(losses, Tensor) or losses.shape != logprobs.shape:
        found = f"the shape {[*losses.shape]}" if isinstance(losses, Tensor) else f"{losses!r:.50}"
        raise ConfigError(f"{who} must give a loss for each of {len(logprobs)} tokens, not {found}")

    def for_each_token(name: str, value: Tensor | float) -> Tensor:
        try:
            return torch.as_tensor(value).detach().to(logprobs).expand_as(logprobs)
        except (TypeError, ValueError, RuntimeError) as error:
            raise ConfigError(
                f"{who} must give {name} as one number, or one for each token: {describe(error)}"
            ) from error

    own = getattr(result, "metrics", {})
    metrics = {f"loss/{name}": for_each_token(name, value) for name, value in own.items()}
    return losses, {"clip_fraction": for_each_token("clipped", clipped)} | metrics


@dataclass(frozen=True, kw_only=True)
@validated
class ClippedLoss(Loss):
    """PPO's clipped objective (Schulman et al. 2017), with two terms that keep it exploring.

    Attributes:
        clip_low: The ratio to the old policy is clipped below at 1 - `clip_low`.
        clip_high: The ratio is clipped above at 1 + `clip_high`.
        dual_clip: A cap on the ratio where the advantage is negative (Ye et al. 2020).
        entropy_bonus: The weight of each token's entropy.
        barrier: The weight of each token's uniform KL, the log barrier of Agarwal et al. (2021).
            Unlike the entropy bonus, it keeps pushing however rare a choice becomes.
    """

    clip_low: UnitFloat = 0.2
    clip_high: NonNegativeFloat = 0.2
    dual_clip: Annotated[float, Gt(1)] | None = None
    entropy_bonus: NonNegativeFloat = 0.0
    barrier: NonNegativeFloat = 0.0

    @property
    def needs_advantage(self) -> bool:
        is_unchanged = type(self).__call__ is ClippedLoss.__call__  # a subclass may add terms
        return is_unchanged and not (self.entropy_bonus or self.barrier)

    def __call__(self, tokens: LossInputs) -> TokenLosses:
        ratio = self._log_ratios(tokens).clamp(max=_MAX_LOG_RATIO).exp()
        advantages = tokens.advantages
        unclipped = -advantages * ratio
        clipped = -advantages * ratio.clamp(1 - self.clip_low, 1 + self.clip_high)
        losses = torch.maximum(unclipped, clipped)
        if self.dual_clip:
            losses = losses.where(advantages >= 0, losses.minimum(-self.dual_clip * advantages))
        exploration = self.barrier * tokens.uniform_kls - self.entropy_bonus * tokens.entropies
        return TokenLosses(losses + exploration, losses != unclipped)

    def _log_ratios(self, tokens: LossInputs) -> Tensor:
        return tokens.logprobs - tokens.old_logprobs


@dataclass(frozen=True, kw_only=True)
class GSPO(ClippedLoss):
    """The clipped objective on a whole sequence's mean ratio (Zheng et al. 2025)."""

    clip_low: UnitFloat = 3e-4
    clip_high: NonNegativeFloat = 4e-4

    uses_sequences = True
    usual_aggregation = "seq_mean_token_mean"

    def _log_ratios(self, tokens: LossInputs) -> Tensor:
        """The value of the sequence's log-ratio, with the gradient of the token's."""
        assert tokens.sequence_log_ratios is not None
        return tokens.sequence_log_ratios + (tokens.logprobs - tokens.logprobs.detach())
