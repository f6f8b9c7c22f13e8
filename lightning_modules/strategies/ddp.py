"""The strategy in which every rank holds the whole model."""

import os
from datetime import timedelta
from typing import Annotated

from annotated_types import Ge
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy
from torch import distributed as dist

from envhub.integrations.ranks import Ranks
from envhub.validation import validated


class DDP(DDPStrategy):
    """Data parallelism: every rank holds the whole model, and gradients are summed once per step.

    torch's `DistributedDataParallel` is not used, since it expects one forward pass through one
    module for each all-reduce.

    Args:
        timeout: Seconds for which a rank waits for the others during an update.
    """

    @validated
    def __init__(self, *, timeout: Annotated[float, Ge(1)] = 1800.0) -> None:
        super().__init__(timeout=timedelta(seconds=timeout))
        self.ranks = Ranks()

    def setup_distributed(self) -> None:
        super().setup_distributed()
        # vLLM and DeepSpeed read these, and only torchrun sets them all.
        os.environ["RANK"] = str(self.global_rank)
        os.environ["LOCAL_RANK"] = str(self.local_rank)
        os.environ["WORLD_SIZE"] = str(self.world_size)
        self.ranks = Ranks.join()

    def configure_ddp(self) -> None:
        assert self.model is not None
        for weight in self.model.parameters():  # machines may have different files at one path
            dist.broadcast(weight.detach(), 0)


def ranks_of(trainer: Trainer) -> Ranks:
    """The trainer's ranks. There is only one, unless it has one of EnvHub's strategies."""
    return trainer.strategy.ranks if isinstance(trainer.strategy, DDP) else Ranks()
