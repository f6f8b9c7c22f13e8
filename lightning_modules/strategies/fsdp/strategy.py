"""The strategy that shards every model with FSDP2, and can divide each pass among ranks too."""

from collections.abc import Mapping
from contextlib import nullcontext
from datetime import timedelta
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor, nn

from envhub.errors import ConfigError
from envhub.lightning_modules.models.model_set import ModelSet
from envhub.lightning_modules.models.spec import ModelSpec
from envhub.lightning_modules.strategies.fsdp.degrees import Degrees
from envhub.lightning_modules.strategies.fsdp.learner import FSDPLearner
from envhub.lightning_modules.strategies.fsdp.mesh import Mesh
from envhub.lightning_modules.strategies.fsdp.sharding import ShardedModels
from envhub.lightning_modules.strategies.fsdp.shards import local
from envhub.lightning_modules.strategies.sharded import ShardedStrategy
from envhub.validation import PositiveInt, validated


class FSDP(ShardedStrategy):
    """torch's FSDP2, on GPUs or CPUs. It shards the weights, gradients and optimizer state.

    The product of the four degrees must divide the number of ranks.

    Args:
        replicas: Keep this many copies of the shards, usually one on each machine. Only gradients
            then travel between the copies.
        context_parallel: Divide the tokens of each pass among this many ranks.
        tensor_parallel: Divide each layer's heads and MLP among this many ranks.
        pipeline_parallel: Divide the layers into this many stages.
        timeout: Seconds for which a rank waits for the others during an update.
    """

    @validated
    def __init__(
        self,
        *,
        replicas: PositiveInt = 1,
        context_parallel: PositiveInt = 1,
        tensor_parallel: PositiveInt = 1,
        pipeline_parallel: PositiveInt = 1,
        timeout: float = 1800.0,
    ) -> None:
        super().__init__(timeout=timeout)
        self.degrees = Degrees(replicas, context_parallel, tensor_parallel, pipeline_parallel)
        self._group_timeout = timedelta(seconds=timeout)

    def check_models(self, spec: ModelSpec) -> None:
        """Refuse models that can't be divided as the settings say. It reads only their configs."""
        if self.degrees.pipeline_parallel > 1 and spec.lora and spec.lora.roles:
            raise ConfigError(
                "trainer.strategy: pipeline_parallel runs several packs at once, so it can't "
                "switch between the adapters of model.lora.roles"
            )
        for key, config in spec.configs().items():
            self.degrees.check_model(f"model.{key}", config)

    def setup_distributed(self) -> None:
        super().setup_distributed()
        self._mesh = Mesh(self.degrees, self.root_device, self._group_timeout)
        self.ranks.shares = self._mesh.shares

    def tensor_init_context(self, empty_init: bool | None = None) -> Any:
        """Let models load into the CPU's memory. Lightning would put them on the device whole."""
        return nullcontext()

    def shard(self, models: ModelSet, dtype: torch.dtype) -> ShardedModels:
        """Spread `models`, whose weights only the first rank has, over all ranks."""
        return ShardedModels(models, self._mesh, dtype)

    def setup(self, trainer: Trainer) -> None:
        assert self.accelerator is not None
        self.accelerator.setup(trainer)
        # FSDP keeps its buffers, and could not train with those that inference mode had made.
        trainer.validate_loop.inference_mode = trainer.test_loop.inference_mode = False
        if trainer.state.fn == "fit":
            module = self._module
            policy, critic = module.models.trained_weights()
            self.optimizers = [module.optimizer_spec.build(_views(policy), _views(critic))]
            self.learner = FSDPLearner(
                module.sharded,
                policy + critic,
                self.optimizers[0],
                module.max_grad_norm,
                self.ranks,
                module.loss_scale,
            )
        self.setup_precision_plugin()

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        module = self._module
        names = module.state_dict().keys() - set(module.unsaved_weights)
        module.sharded.shards.load(module, checkpoint["state_dict"], names)

    def teardown(self) -> None:
        """Leave the shards on their devices."""


def _views(weights: list[Tensor]) -> list[Tensor]:
    return [nn.Parameter(local(weight)) for weight in weights]
