"""What a rank holds under DeepSpeed. The formulas follow the allocations in its source."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch

from envhub.lightning_modules.memory.optimizer_trial import OptimizerMemory
from envhub.lightning_modules.memory.strategies.sharding import FLOAT32, Buffers, Sharding, State
from envhub.lightning_modules.memory.weightless import (
    Weight,
    largest_size,
    only_trained,
    total_size,
)

_FLOAT64 = 8  # in which it takes the norm of each weight's gradient


@dataclass(frozen=True, kw_only=True)
class Zero(Sharding):
    """`DeepSpeed`. The last four attributes are its settings, in numbers of weights."""

    stage: int
    offload_optimizer: bool
    bucket: int = 200_000_000
    reuse_distance: int = 1_000_000_000
    prefetch: int = 50_000_000
    sub_group: int = 1_000_000_000

    @property
    def name(self) -> str:
        return f"DeepSpeed stage {self.stage}" + " with offload" * self.offload_optimizer

    @property
    def weights_dtype(self) -> torch.dtype:
        return self.dtype

    @property
    def shards_weights(self) -> bool:
        return self.stage == 3

    def held(self, weights: Iterable[Weight]) -> float:
        return super().held(weights) / (self.ranks if self.shards_weights else 1)

    def state(self, weights: Sequence[Weight], optimizer: OptimizerMemory) -> State:
        trained = only_trained(weights)
        total = total_size(trained)
        share = total / self.ranks
        size = self.dtype.itemsize
        is_half = size < FLOAT32
        states = (FLOAT32 + optimizer.state) * share
        resting = 0.0
        if self.stage == 3:
            resting = FLOAT32 * (self._bucket(trained) + share * (not self.offload_optimizer))
            gradients = resting
        elif self.stage == 1 and is_half and not self.offload_optimizer:
            resting = FLOAT32 * total
            gradients = resting + size * total
        else:
            # In float32, a rank copies its part, with all of each weight that reaches into it.
            part = share if is_half else share + largest_size(trained)
            own_copies = 1 if is_half or self.stage == 1 else 2
            resting = size * largest_size(trained) * self.offload_optimizer
            gradients = resting + FLOAT32 * (own_copies * part + total * (self.stage == 1))
        if not self.offload_optimizer:
            return State(gradients, states, resting)
        staging = (FLOAT32 + (FLOAT32 if self.stage == 3 else size)) * share
        return State(gradients, 0, resting, states + staging + self._scratch(trained, optimizer))

    def buffers(self, weights: Sequence[Weight], optimizer: OptimizerMemory) -> Buffers:
        trained = only_trained(weights)
        size = self.dtype.itemsize
        bucket = self._bucket(trained)
        largest = largest_size(trained)
        norm = _FLOAT64 * largest / (self.ranks if self.stage == 3 else 1)
        step = norm if self.offload_optimizer else max(norm, self._scratch(trained, optimizer))
        if self.stage == 1:
            passes = FLOAT32 * bucket * (self.offload_optimizer or size == FLOAT32)
            return Buffers(passes, step=passes + step)
        if self.stage == 2:
            per_weight = size + FLOAT32 * (size < FLOAT32)
            end = per_weight * max(largest, bucket)
            return Buffers(size * bucket, per_weight * bucket, end, end, step)
        gathered = min(
            total_size(weights), self.reuse_distance + self.prefetch + largest_size(weights)
        )
        layer = 2 * FLOAT32 * bucket
        end = max(FLOAT32 * largest, layer)
        return Buffers(size * gathered, layer, end, end, step)

    def _bucket(self, trained: Sequence[Weight]) -> int:
        return min(self.bucket, total_size(trained))

    def _scratch(self, trained: Sequence[Weight], optimizer: OptimizerMemory) -> float:
        """The optimizer steps on a flat tensor. Stage 3 has several, and copies their gradients."""
        share = total_size(trained) / self.ranks
        if self.stage < 3:
            return optimizer.scratch(share, share)
        group = min(share, self.sub_group + largest_size(trained) / self.ranks)
        return optimizer.scratch(group, group) + FLOAT32 * group * (not self.offload_optimizer)
