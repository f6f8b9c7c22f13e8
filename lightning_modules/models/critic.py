"""The critic's network."""

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel


class ValueModel(nn.Module):
    """A value head that starts at 0, on its own `body`, or on the policy if that is None."""

    def __init__(self, width: int, body: PreTrainedModel | None) -> None:
        super().__init__()
        self.body = body
        self.head = _Float32Linear(width, 1)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, hidden: Tensor) -> Tensor:
        """The values [tokens] of hidden states [tokens, width]."""
        values: Tensor = self.head(hidden)[:, 0]
        return values


class _Float32Linear(nn.Linear):
    """A linear layer in float32. bfloat16 has under three digits, too few for a value."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return nn.functional.linear(input.float(), self.weight.float(), self.bias.float())
