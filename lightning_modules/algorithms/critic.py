"""The settings and the loss of PPO's critic."""

from dataclasses import dataclass

import torch
from torch import Tensor

from envhub.validation import NonNegativeFloat, validated


@dataclass(frozen=True, kw_only=True)
@validated
class Critic:
    """PPO's value model. It shares the policy's optimizer, which steps on the sum of their losses.

    Attributes:
        model: A separate model with the policy's tokenizer: a name, a folder, or `policy` for a
            copy of the initial policy. By default, the critic is a value head on the policy.
        lr: The critic's learning rate. By default, the policy's.
        weight: The weight of the value loss.
        clip: A value gets no gradient for moving further than this in one iteration; null for none.
    """

    model: str | None = None
    lr: NonNegativeFloat | None = None
    weight: NonNegativeFloat = 1.0
    clip: NonNegativeFloat | None = 0.5

    def losses(self, values: Tensor, old_values: Tensor, targets: Tensor) -> Tensor:
        """Each token's value loss, not multiplied by `weight`."""
        errors = (values - targets) ** 2
        if self.clip is not None:
            clipped = old_values + (values - old_values).clamp(-self.clip, self.clip)
            errors = torch.maximum(errors, (clipped - targets) ** 2)
        return errors / 2
