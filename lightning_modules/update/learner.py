"""From losses to new weights, where every rank holds them whole."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim import Optimizer

from envhub.integrations.ranks import Ranks


class Learner:
    """Each rank's loss is its part of the step's, so the ranks' gradients are summed."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_grad_norm: float | None,
        ranks: Ranks,
        backward: Callable[[Tensor], object],
    ) -> None:
        self._optimizer = optimizer
        self._max_grad_norm = max_grad_norm
        self._ranks = ranks
        self._backward = backward

    def backward(self, loss: Tensor) -> None:
        with torch.autocast(loss.device.type, enabled=False):
            self._backward(loss)

    def step(self, loss_is_finite: bool) -> float:
        """Clip the gradient, apply it if all is finite, and return its norm."""
        weights = [weight for group in self._optimizer.param_groups for weight in group["params"]]
        for weight in weights if self._ranks.count > 1 else ():
            # An expert that this rank's tokens never reached has none.
            gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
            weight.grad = self._ranks.sum(gradient)
        norm = float(torch.nn.utils.clip_grad_norm_(weights, self._max_grad_norm or math.inf))
        if loss_is_finite and math.isfinite(norm):
            self._optimizer.step()
        self._optimizer.zero_grad()
        return norm
