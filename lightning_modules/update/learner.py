"""The backward passes and the optimizer step, where every rank holds the whole model."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer

from envhub.integrations.ranks import Ranks
from envhub.lightning_modules.update.loss_scale import LossScale


class Pass(NamedTuple):
    """A forward pass that is yet to be made, over so many `tokens`. `loss` makes it."""

    tokens: int
    loss: Callable[[], Tensor]


Passes = Callable[[], Iterable[Pass]]
"""Returns this rank's passes of one optimizer step. It is called again if they must be repeated."""


def backpropagate(passes: Passes) -> None:
    """Add the gradient of each pass's loss to the weights, in a process that trains alone."""
    for _, make_loss in passes():
        _without_autocast(Tensor.backward, make_loss())


@dataclass
class Learner:
    """Accumulates gradients and applies them. Each rank has part of the loss, so they add up.

    Attributes:
        loss_scale: Keeps gradients within the range of float16, if the passes run in that.
    """

    optimizer: Optimizer
    max_grad_norm: float | None
    ranks: Ranks
    run_backward: Callable[[Tensor], object]
    loss_scale: LossScale | None = None

    def accumulate(self, passes: Passes) -> None:
        """Compute a step's gradient. If it overflows, start again at a lower loss scale."""
        losses = self._backpropagate(passes(), self._scale)
        while self.loss_scale and self._overflowed(losses) and self.loss_scale.lower():
            self._clear_gradients()
            losses = self._backpropagate(passes(), self._scale)

    def step(self, loss_is_finite: bool) -> float:
        """Clip the gradient, apply it if it and the loss are finite, and return its norm."""
        scale = self._scale
        norm = self._sum_gradients() / scale
        if loss_is_finite and math.isfinite(norm):
            clipped = min((self.max_grad_norm or math.inf) / (norm + 1e-6), 1)
            for gradient in self._gradients() if clipped / scale != 1 else ():
                gradient.mul_(clipped / scale)
            self.optimizer.step()
            if self.loss_scale:
                self.loss_scale.count_step()
        self._clear_gradients()
        return norm

    @property
    def weights(self) -> list[Tensor]:
        """The tensors that the optimizer updates, in the order of its state dict."""
        return [weight for group in self.optimizer.param_groups for weight in group["params"]]

    @property
    def _scale(self) -> float:
        return self.loss_scale.value if self.loss_scale else 1.0

    def _backpropagate(self, passes: Iterable[Pass], factor: float) -> list[Tensor]:
        """Add the gradient of `factor` times each pass's loss, and return the losses."""
        losses = []
        for _, make_loss in passes:
            loss = make_loss()
            _without_autocast(self.run_backward, loss * factor)
            losses.append(loss.detach())
        return losses

    def _overflowed(self, losses: list[Tensor]) -> bool:
        """Whether all ranks' losses are finite, but some rank's gradient is not."""
        if not all(self.ranks.each(lambda: _are_finite(losses))):
            return False
        return not all(self.ranks.each(lambda: _are_finite(self._gradients())))

    def _gradients(self) -> list[Tensor]:
        return [weight.grad for weight in self.weights if weight.grad is not None]

    def _sum_gradients(self) -> float:
        """Give the optimizer's weights the gradient of all ranks' losses, and return its norm."""
        for weight in self.weights if self.ranks.count > 1 else ():
            # An expert that this rank's tokens never reached has no gradient.
            gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
            weight.grad = self.ranks.sum(gradient)
        return float(torch.nn.utils.get_total_norm(self._gradients()))

    def _clear_gradients(self) -> None:
        self.optimizer.zero_grad()


def _without_autocast(backward: Callable[[Tensor], object], loss: Tensor) -> None:
    with torch.autocast(loss.device.type, enabled=False):
        backward(loss)


def _are_finite(tensors: list[Tensor]) -> bool:
    return bool(torch.nn.utils.get_total_norm(tensors).isfinite())
