"""The precisions and optimizers that each class of strategy can train with."""

import torch

from envhub.errors import ConfigError
from envhub.lightning_modules.strategies.deepspeed import DeepSpeed
from envhub.lightning_modules.strategies.sharded import ShardedStrategy
from envhub.lightning_modules.update.optimizers import OptimizerSpec

DTYPES = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
"""The precision to compute in, for each `trainer.precision`."""


def check_precision(precision: str, strategy: type) -> None:
    if precision not in DTYPES:
        raise ConfigError(f"trainer.precision must be one of {', '.join(DTYPES)}, not {precision}")
    if issubclass(strategy, DeepSpeed) and precision == "16-mixed":
        raise ConfigError("trainer.precision 16-mixed works with FSDP or DDP, but not DeepSpeed")


def check_optimizer(optimizer: OptimizerSpec, strategy: type) -> None:
    if issubclass(strategy, ShardedStrategy) and not optimizer.elementwise:
        raise ConfigError(
            f"model.optimizer {optimizer.name} needs whole matrices, which {strategy.__name__} "
            "cuts up"
        )
