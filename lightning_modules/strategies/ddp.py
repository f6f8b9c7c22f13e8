"""The strategy in which every rank holds the whole model."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy
from torch import distributed as dist

from envhub.errors import check_range
from envhub.integrations.ranks import Ranks


class DDP(DDPStrategy):
    """Sums the ranks' gradients once in each optimiser step.

    torch's wrapper is left out: it expects one pass through one module for each exchange.

    Args:
        timeout: Seconds for which a rank waits for the others during an update.
    """

    def __init__(self, *, timeout: float = 1800.0) -> None:
        check_range("strategy.timeout", timeout, 1)
        super().__init__(timeout=timedelta(seconds=timeout))
        self.ranks = Ranks()

    def setup_distributed(self) -> None:
        super().setup_distributed()
        # vLLM and DeepSpeed read these, and only torchrun sets them all.
        places = {"RANK": self.global_rank, "LOCAL_RANK": self.local_rank}
        os.environ |= {k: str(v) for k, v in (places | {"WORLD_SIZE": self.world_size}).items()}
        self.ranks = Ranks.join()

    def configure_ddp(self) -> None:
        assert self.model is not None
        for weight in self.model.parameters():  # machines may have different files by one name
            dist.broadcast(weight.detach(), 0)


def ranks_of(trainer: Trainer) -> Ranks:
    return trainer.strategy.ranks if isinstance(trainer.strategy, DDP) else Ranks()


@contextmanager
def ending_other_ranks(trainer: Trainer) -> Iterator[None]:
    """After a stop or a failure here, those that this process started would wait for it in vain."""
    try:
        yield
    except BaseException:
        started = getattr(trainer.strategy.launcher, "procs", [])
        while started:  # or Lightning, which watches this list, would answer their end with SIGKILL
            atexit.register(started.pop().kill)
        raise
