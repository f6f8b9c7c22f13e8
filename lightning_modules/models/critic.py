"""PPO's critic: its settings, its loss and its network."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from envhub.errors import check_range


@dataclass(frozen=True, kw_only=True)
class Critic:
    """The critic and the policy share one optimiser, and take one step on the sum of their losses.

    Args:
        model: A model of its own, with the policy's tokenizer: a name or a folder, or `policy` for
            a copy of the policy as it starts. By default, only a value head on the policy.
        lr: Its learning rate. By default, the policy's.
        weight: The weight of the value loss.
        clip: A value gets no gradient for moving further than this in one iteration; null for none.
    """

    model: str | None = None
    lr: float | None = None
    weight: float = 1.0
    clip: float | None = 0.5

    def __post_init__(self) -> None:
        for name in ("lr", "weight", "clip"):
            if getattr(self, name) is not None:
                check_range(f"critic.{name}", getattr(self, name))

    def losses(self, values: Tensor, old_values: Tensor, targets: Tensor) -> Tensor:
        """Per token, before `weight`."""
        errors = (values - targets) ** 2
        if self.clip is not None:
            held = old_values + (values - old_values).clamp(-self.clip, self.clip)
            errors = torch.maximum(errors, (held - targets) ** 2)
        return errors / 2


class ValueModel(nn.Module):
    """A value head, which starts at 0, and the `body` under it unless that is the policy."""

    def __init__(self, width: int, body: PreTrainedModel | None) -> None:
        super().__init__()
        self.body = body
        self.head = _Float32Linear(width, 1)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, hidden: Tensor) -> Tensor:
        """From [tokens, width] to [tokens]."""
        values: Tensor = self.head(hidden)[:, 0]
        return values


class _Float32Linear(nn.Linear):
    """bfloat16 has under three digits, too few for a value."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return nn.functional.linear(input.float(), self.weight.float(), self.bias.float())
