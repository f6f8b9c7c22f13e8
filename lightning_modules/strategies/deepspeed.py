"""The strategy in which ranks hold shards of the optimizer, the gradient or the weights."""

import os
from typing import Literal

import torch
from lightning.pytorch import Trainer

from envhub.errors import ConfigError
from envhub.extras import require_extra
from envhub.lightning_modules.strategies.sharded import ShardedStrategy
from envhub.validation import validated


class DeepSpeed(ShardedStrategy):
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
        module = self._module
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
