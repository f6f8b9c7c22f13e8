"""What the strategies that shard have in common: their learner steps, and every rank saves a part.

In a checkpoint, each rank saves every `ranks.count`-th tensor whole, so that any strategy can load
it on any number of ranks.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from envhub.lightning_modules.checkpointing.checkpoint_io import save_shard
from envhub.lightning_modules.strategies.ddp import DDP
from envhub.lightning_modules.update.learner import Learner


class ShardedLearner(Learner, ABC):
    """A learner whose ranks each hold a part of the weights or of the optimizer's state."""

    def weights_to_save(self, module: nn.Module, unsaved: Collection[str]) -> dict[str, Tensor]:
        """This rank's share of the state dict. All ranks call it together."""
        names: dict[Tensor, list[str]] = {}  # tied weights have several
        for name, tensor in module.state_dict(keep_vars=True).items():
            if name not in unsaved:
                names.setdefault(tensor, []).append(name)
        share = dict[str, Tensor]()
        for number, tensor in enumerate(names):
            whole = self._whole(tensor)
            if self._saves(number):
                share |= dict.fromkeys(names[tensor], cpu_copy(whole))
        return share

    @abstractmethod
    def state_to_save(self) -> dict[str, Any]:
        """This rank's share of the state dict that the optimizer would have in one process."""

    @abstractmethod
    def restore(self, module: nn.Module, checkpoint: Mapping[str, Any]) -> None:
        """Take up the optimizer's state from a checkpoint. `module` has its weights already."""

    @abstractmethod
    def _whole(self, tensor: Tensor) -> Tensor:
        """The whole of a weight or buffer. For a trained weight, that is its float32 master."""

    def _saves(self, number: int) -> bool:
        return number % self.ranks.count == self.ranks.index


class ShardedStrategy(DDP):
    """A strategy that makes its own learner when a fit is set up."""

    learner: ShardedLearner | None = None

    def optimizer_step(
        self, optimizer: Optimizer, closure: Callable[[], Any], *args: Any, **kwargs: Any
    ) -> Any:
        """Run only the closure, since the learner takes the real steps."""
        return closure()

    def lightning_module_state_dict(self) -> dict[str, Any]:
        assert self.learner is not None
        return self.learner.weights_to_save(self._module, self._module.unsaved_weights)

    def optimizer_state(self, optimizer: Optimizer) -> dict[str, Any]:
        assert self.learner is not None
        return self.learner.state_to_save()

    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: Any, storage_options: Any = None
    ) -> None:
        save_shard(checkpoint, filepath, self.ranks)

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        assert self.learner is not None
        self.learner.restore(self._module, checkpoint)

    @property
    def _module(self) -> Any:
        """The run's `PolicyModule`."""
        return self.lightning_module


def cpu_copy(value: Any) -> Any:
    """A copy of a weight, or of a value of an optimizer's state, in the CPU's memory."""
    return value.detach().to("cpu", copy=True) if isinstance(value, Tensor) else copy.copy(value)


def is_elementwise(value: object) -> bool:
    """Whether a value of an optimizer's state has a weight's shape, unlike a step counter."""
    return isinstance(value, Tensor) and value.dim() > 0
