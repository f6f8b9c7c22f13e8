"""What a rank holds under FSDP. The formulas follow the allocations in torch's source."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

import torch

from envhub.lightning_modules.memory.optimizer_trial import OptimizerMemory
from envhub.lightning_modules.memory.strategies.sharding import (
    FLOAT32,
    Buffers,
    Division,
    Sharding,
    State,
)
from envhub.lightning_modules.memory.weightless import (
    FROZEN,
    Weight,
    largest_size,
    only_trained,
    total_size,
)
from envhub.lightning_modules.strategies.fsdp.degrees import Degrees


@dataclass(frozen=True, kw_only=True)
class FullySharded(Sharding):
    """`FSDP`, on a rank of the pipeline's stage number `stage`."""

    degrees: Degrees
    stage: int = 0

    @property
    def name(self) -> str:
        used = [f"{name} {degree}" for name, degree in asdict(self.degrees).items() if degree > 1]
        return f"FSDP ({', '.join(used)})" if used else "FSDP"

    @property
    def pass_dtype(self) -> torch.dtype:
        return self.dtype

    @property
    def shards_weights(self) -> bool:
        return True

    @property
    def division(self) -> Division:
        stages = self.degrees.pipeline_parallel
        return Division(
            self.degrees.context_parallel, self.degrees.tensor_parallel, stages, self.stage
        )

    def kinds_of_rank(self) -> list[Self]:
        return [replace(self, stage=stage) for stage in range(self.degrees.pipeline_parallel)]

    def held(self, weights: Iterable[Weight]) -> float:
        half = self.dtype.itemsize
        sizes = (w.size * (half if w.role in FROZEN else FLOAT32) for w in self._own(weights))
        return sum(sizes) / self._shards

    def loaded(self, weights: Sequence[Weight]) -> float:
        """Each unit arrives whole, one at a time."""
        is_policy = any(weight.role == "policy" for weight in weights)
        return self.held(weights) + FLOAT32 * max(self._units(weights)) * is_policy

    def state(self, weights: Sequence[Weight], optimizer: OptimizerMemory) -> State:
        share = total_size(self._own(only_trained(weights))) / self._shards
        return State(FLOAT32 * share, optimizer.state * share)

    def buffers(self, weights: Sequence[Weight], optimizer: OptimizerMemory) -> Buffers:
        trained = self._own(only_trained(weights))
        share = total_size(trained) / self._shards
        size = self.dtype.itemsize
        root, layer = self._units(weights)
        trained_root, trained_layer = self._units(trained)
        bodies = len({weight.role for weight in weights} - FROZEN)
        # Each trained model has buffers of its own.
        # They hold the layer at work, and the next one as it arrives and as it is unpacked.
        passes = bodies * size * (root + 3 * layer)
        # A unit's gradients, their copy that is being summed, the last unit's copy, and the sum.
        summed = FLOAT32 * (1 + 1 / self._shards)
        of_layer = bodies * (size + summed + FLOAT32) * trained_layer
        of_root = bodies * (summed * trained_root + FLOAT32 * trained_layer)
        if self.degrees.replicas > 1:  # each unit's sum stays until the pass has ended
            of_layer += FLOAT32 * share
            of_root += FLOAT32 * share
        step = optimizer.scratch(share, largest_size(trained) / self._shards)
        return Buffers(passes, of_layer, None, max(of_root, size * root), step)

    @property
    def _shards(self) -> int:
        return self.ranks // (self.degrees.replicas * self.degrees.pipeline_parallel)

    def _own(self, weights: Iterable[Weight]) -> list[Weight]:
        return [weight for weight in weights if any(map(self.division.runs, weight.depths))]

    def _units(self, weights: Iterable[Weight]) -> tuple[float, float]:
        """The most weights that are gathered together: of a model's root, and of a layer."""
        roots = Counter[str]()
        layers = Counter[object]()
        for weight in self._own(weights):
            if weight.is_in_layer:
                layers[weight.role, weight.depths] += weight.size
            else:
                roots[weight.role] += weight.size
        layer = max(layers.values(), default=0) / self.degrees.tensor_parallel
        return max(roots.values(), default=0), layer
