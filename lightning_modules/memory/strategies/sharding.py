"""What a rank holds of the weights, gradients and optimizer state, in bytes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, Self

import torch

from envhub.lightning_modules.memory.optimizer_trial import OptimizerMemory
from envhub.lightning_modules.memory.weightless import (
    Weight,
    largest_size,
    only_trained,
    total_size,
)

FLOAT32 = 4


class Division(NamedTuple):
    """Among how many ranks a pass is divided in each way, and this rank's stage."""

    context: int = 1
    tensor: int = 1
    stages: int = 1
    stage: int = 0

    def runs(self, depth: Fraction) -> bool:
        """Whether this rank runs the part of a model that comes after that share of its layers."""
        return int(depth * self.stages) == self.stage


class State(NamedTuple):
    """What a rank holds for training, besides the weights themselves.

    Attributes:
        optimizer: The optimizer's state, with any master weights.
        resting_gradients: The part of `gradients` that stays between updates.
        offloaded: What lies in the CPU's memory instead.
    """

    gradients: float
    optimizer: float
    resting_gradients: float = 0
    offloaded: float = 0


class Buffers(NamedTuple):
    """What a strategy needs for a while.

    Attributes:
        passes: Throughout a pass: gathered weights, and buckets.
        layer: Besides, to reduce the gradients of layers.
        head: The same for the head's gradient. None if that waits for the end of the pass.
        embedding: The same for the embeddings' gradient, and any that has waited for it.
        step: In the optimizer step.
    """

    passes: float = 0
    layer: float = 0
    head: float | None = 0
    embedding: float = 0
    step: float = 0


@dataclass(frozen=True, kw_only=True)
class Sharding(ABC):
    """How `ranks` divide the models among them.

    Attributes:
        dtype: The precision to compute in.
    """

    ranks: int
    dtype: torch.dtype

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    def weights_dtype(self) -> torch.dtype:
        """The precision in which a rank holds the weights."""
        return torch.float32

    @property
    def pass_dtype(self) -> torch.dtype:
        """The precision of the weights that a pass uses."""
        return self.weights_dtype

    @property
    def shards_weights(self) -> bool:
        return False

    @property
    def checkpoint_files(self) -> int:
        return self.ranks

    @property
    def division(self) -> Division:
        return Division()

    def kinds_of_rank(self) -> list[Self]:
        """The strategy as each kind of rank sees it, where ranks differ in what they hold."""
        return [self]

    def held(self, weights: Iterable[Weight]) -> float:
        """What a rank holds of these weights."""
        return total_size(weights) * self.weights_dtype.itemsize

    def loaded(self, weights: Sequence[Weight]) -> float:
        """What a rank holds of them at the start, before they are sharded."""
        return total_size(weights) * self.weights_dtype.itemsize

    @abstractmethod
    def state(self, weights: Sequence[Weight], optimizer: OptimizerMemory) -> State: ...

    @abstractmethod
    def buffers(self, weights: Sequence[Weight], optimizer: OptimizerMemory) -> Buffers: ...


@dataclass(frozen=True, kw_only=True)
class Replicated(Sharding):
    """One device, or `DDP`."""

    @property
    def name(self) -> str:
        return "DDP" if self.ranks > 1 else "no sharding"

    @property
    def checkpoint_files(self) -> int:
        return 1

    def state(self, weights: Sequence[Weight], optimizer: OptimizerMemory) -> State:
        trained = total_size(only_trained(weights))
        return State(FLOAT32 * trained, optimizer.state * trained)

    def buffers(self, weights: Sequence[Weight], optimizer: OptimizerMemory) -> Buffers:
        trained = only_trained(weights)
        return Buffers(step=optimizer.scratch(total_size(trained), largest_size(trained)))
