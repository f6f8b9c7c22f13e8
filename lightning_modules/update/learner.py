"""The backward pass and the optimizer step, where every rank holds the whole model."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim import Optimizer

from envhub.integrations.ranks import Ranks


@dataclass
class Learner:
    """Accumulates gradients and applies them. Each rank has part of the loss, so they add up."""

    optimizer: Optimizer
    max_grad_norm: float | None
    ranks: Ranks
    run_backward: Callable[[Tensor], object]

    def backward(self, loss: Tensor) -> None:
        with torch.autocast(loss.device.type, enabled=False):
            self.run_backward(loss)

    def step(self, loss_is_finite: bool) -> float:
        """Clip the gradient, apply it if it and the loss are finite, and return its norm."""
        weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        if self.ranks.count > 1:
            for weight in weights:
                # An expert that this rank's tokens never reached has no gradient.
                gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
                weight.grad = self.ranks.sum(gradient)
        norm = float(torch.nn.utils.clip_grad_norm_(weights, self.max_grad_norm or math.inf))
        if loss_is_finite and math.isfinite(norm):
            self.optimizer.step()
        self.optimizer.zero_grad()
        return norm
