"""The strategy in which ranks hold shards of the optimizer, the gradient or the weights."""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import torch
from lightning.pytorch import Trainer
from torch.optim import Optimizer

from envhub.errors import ConfigError
from envhub.extras import require_extra
from envhub.lightning_modules.checkpointing.checkpoint_io import save_shard
from envhub.lightning_modules.strategies.ddp import DDP
from envhub.validation import validated

if TYPE_CHECKING:
    from envhub.lightning_modules.strategies.zero import ZeroLearner


class DeepSpeed(DDP):
    """DeepSpeed's ZeRO sharding, on GPUs or CPUs. In bfloat16 it keeps float32 master weights.

    Args:
        stage: 1 shards the optimizer's state, 2 also the gradient, and 3 also the weights.
        offload_optimizer: Keep the optimizer's state in the CPU's memory, and step it there.
        timeout: Seconds for which a rank waits for the others during an update.
    """

    @validated
    def __init__(
        self,
        stage: Literal[1, 2, 3] = 2,
        *,
        offload_optimizer: bool = False,
        timeout: float = 1800.0,
    ) -> None:
        require_extra("deepspeed", "The DeepSpeed strategy")
        super().__init__(timeout=timeout)
        self.stage = stage
        self.offload_optimizer = offload_optimizer
        self.learner: ZeroLearner | None = None

    def setup_distributed(self) -> None:
        if self.root_device.index not in (None, self.local_rank):
            raise ConfigError("DeepSpeed needs the first GPUs: choose with CUDA_VISIBLE_DEVICES")
        os.environ["DS_ACCELERATOR"] = self.root_device.type  # read when it is imported
        super().setup_distributed()

    def setup(self, trainer: Trainer) -> None:
        if trainer.state.fn != "fit":
            super().setup(trainer)
            return
        from envhub.lightning_modules.strategies.zero import ZeroLearner

        assert self.accelerator is not None
        self.accelerator.setup(trainer)
        self.setup_optimizers(trainer)
        self.setup_precision_plugin()
        module: Any = self.lightning_module
        self.learner = ZeroLearner(
            module.models,
            self.optimizers[0],
            module.max_grad_norm,
            self.stage,
            self.offload_optimizer,
            self.weights_dtype,
        )

    @property
    def weights_dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.precision_plugin.precision == "bf16-mixed" else torch.float32

    def model_to_device(self) -> None:
        if not self.learner:
            super().model_to_device()

    def teardown(self) -> None:
        """Leave a sharded model on its device: its weights are views of DeepSpeed's buffers."""
        if not self.learner:
            super().teardown()

    def optimizer_step(
        self, optimizer: Optimizer, closure: Callable[[], Any], *args: Any, **kwargs: Any
    ) -> Any:
        """Run only the closure, since the learner takes the real steps."""
        return closure()

    def lightning_module_state_dict(self) -> dict[str, Any]:
        module: Any = self.lightning_module
        assert self.learner is not None
        return self.learner.weights_to_save(module, module.unsaved_weights)

    def optimizer_state(self, optimizer: Optimizer) -> dict[str, Any]:
        assert self.learner is not None
        return self.learner.state_to_save()

    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: Any, storage_options: Any = None
    ) -> None:
        save_shard(checkpoint, filepath, self.ranks)

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        assert self.learner is not None
        assert self.lightning_module is not None
        state = checkpoint["optimizer_states"][0]["state"]
        self.learner.restore(self.lightning_module, checkpoint["state_dict"], state)
