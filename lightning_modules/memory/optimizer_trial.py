"""The memory of any optimizer, from one step of it on small matrices."""

from typing import NamedTuple

import torch

from envhub.lightning_modules.memory.torch_internals import LiveTensors
from envhub.lightning_modules.update.optimizers import MakeOptimizer

_SIDE = 256


class OptimizerMemory(NamedTuple):
    """An optimizer's bytes for each float32 weight.

    Attributes:
        state: What it keeps between steps.
        for_all: What a step needs besides, for all weights at once.
        for_largest: What a step needs for one tensor at a time.
    """

    state: float
    for_all: float
    for_largest: float

    def scratch(self, total: float, largest: float) -> float:
        """The bytes that a step needs beyond the state."""
        return self.for_all * total + self.for_largest * largest


def try_optimizer(make: MakeOptimizer) -> OptimizerMemory:
    _, of_two = _step(make, matrices=2)
    state, of_four = _step(make, matrices=4)
    for_all = (of_four - of_two) / 2
    return OptimizerMemory(state / 4, for_all, max(of_two - 2 * for_all, 0))


def _step(make: MakeOptimizer, matrices: int) -> tuple[float, float]:
    """The bytes of the state and of a step's scratch space, divided by one matrix's size."""
    weights = [torch.ones(_SIDE, _SIDE) for _ in range(matrices)]
    for weight in weights:
        weight.grad = torch.ones_like(weight)
    optimizer = make(weights)
    for group in optimizer.param_groups:
        if group.get("foreach", False) is None and not group.get("fused"):
            group["foreach"] = True  # as torch chooses on a GPU
    with LiveTensors() as live:
        optimizer.step()
    return live.current / _SIDE**2, (live.peak - live.current) / _SIDE**2
