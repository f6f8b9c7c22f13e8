"""The optimizer step on shards, and the optimizer's state as whole tensors."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.optim import Optimizer

from envhub.integrations.ranks import Ranks
from envhub.lightning_modules.strategies.fsdp.sharding import ShardedModels
from envhub.lightning_modules.strategies.fsdp.shards import Placement, local
from envhub.lightning_modules.strategies.sharded import ShardedLearner, cpu_copy, is_elementwise
from envhub.lightning_modules.update.learner import Pass
from envhub.lightning_modules.update.loss_scale import LossScale


class FSDPLearner(ShardedLearner):
    """A learner for sharded models. All ranks must make the same passes and steps.

    The optimizer holds plain views of this rank's shards. torch's own kernels and clipping can't
    mix weights from several meshes.

    Args:
        trained: The sharded weight of each of the optimizer's views, in the same order.
    """

    def __init__(
        self,
        models: ShardedModels,
        trained: Sequence[Tensor],
        optimizer: Optimizer,
        max_grad_norm: float | None,
        ranks: Ranks,
        loss_scale: LossScale | None,
    ) -> None:
        super().__init__(optimizer, max_grad_norm, ranks, Tensor.backward, loss_scale)
        self._shards = models.shards
        self._pipeline = models.pipeline
        self._mesh = models.shards.mesh
        self._trained = trained

    def _backpropagate(self, passes: Iterable[Pass], factor: float) -> list[Tensor]:
        backpropagate = self._pipeline.backpropagate if self._pipeline else super()._backpropagate
        losses = backpropagate(passes, factor)
        self._shards.release()
        return losses

    def _gradients(self) -> list[Tensor]:
        return [local(weight.grad) for weight in self._trained if weight.grad is not None]

    def _sum_gradients(self) -> float:
        squares = torch.zeros((), dtype=torch.float64, device=self._mesh.device)
        for weight, view in zip(self._trained, self.weights, strict=True):
            placement = self._shards.placements[weight]
            if weight.grad is None:  # as on another stage
                weight.grad = torch.zeros_like(weight)  # so that all ranks' states have its key
            view.data = local(weight)  # FSDP may have moved it
            view.grad = local(weight.grad)
            if self._mesh.stage in placement.stages:
                self._complete(view.grad, placement)
                squares += view.grad.norm().double().square() / self._holders(placement)
        return math.sqrt(self.ranks.sum(squares))

    def _complete(self, gradient: Tensor, placement: Placement) -> None:
        """Add the terms that FSDP's sums have left out, and divide by the number of equal terms."""
        degrees = self._mesh.degrees
        if self._is_on_each_tensor_rank(placement):  # even equal copies, which rounding would part
            dist.all_reduce(gradient, group=self._mesh.layers.get_group("tensor"))
        if len(placement.stages) > 1:
            dist.all_reduce(gradient, group=self._mesh.tied)
        is_copied = placement.kind in (None, "copied")
        gradient /= degrees.context_parallel * (degrees.tensor_parallel if is_copied else 1)

    def _holders(self, placement: Placement) -> int:
        """How many ranks hold each element of a weight."""
        degrees = self._mesh.degrees
        tensor_ranks = degrees.tensor_parallel if self._is_on_each_tensor_rank(placement) else 1
        return degrees.replicas * tensor_ranks * len(placement.stages)

    def _is_on_each_tensor_rank(self, placement: Placement) -> bool:
        return self._mesh.degrees.tensor_parallel > 1 and placement.kind in ("partial", "copied")

    def _clear_gradients(self) -> None:
        for weight in (*self._trained, *self.weights):
            weight.grad = None

    def _whole(self, tensor: Tensor) -> Tensor:
        return self._shards.whole(tensor) if tensor in self._shards.placements else tensor

    def state_to_save(self) -> dict[str, Any]:
        saved = self.optimizer.state_dict()
        share = {}
        for number, state in sorted(saved["state"].items()):
            weight = self._trained[number]
            whole = {
                key: self._shards.whole(weight, value) if is_elementwise(value) else value
                for key, value in sorted(state.items())
            }
            if self._saves(number):
                share[number] = {key: cpu_copy(value) for key, value in whole.items()}
        return saved | {"state": share}

    def restore(self, module: nn.Module, checkpoint: Mapping[str, Any]) -> None:
        saved = checkpoint["optimizer_states"][0]
        parts = {
            number: {
                key: self._shards.part(self._trained[number], value)
                if is_elementwise(value)
                else value
                for key, value in state.items()
            }
            for number, state in saved["state"].items()
        }
        self.optimizer.load_state_dict({**saved, "state": parts})
