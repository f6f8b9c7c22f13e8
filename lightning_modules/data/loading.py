"""What the data modules of RL, SFT and DPO share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Self

from lightning.pytorch import LightningDataModule

from envhub.agents.records.codec import Json
from envhub.integrations.ranks import Ranks
from envhub.lightning_modules.init_args import KeepsInitArgs


class PolicyDataModule(KeepsInitArgs, LightningDataModule, ABC):
    """The data of a `PolicyModule`. Its batches hold tasks or samples, and no tensors."""

    @property
    @abstractmethod
    def env_entries(self) -> list[Json]:
        """The environments that the run plays, as a saved model lists them."""

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        return batch

    def _first_ranks_seed(self, seed: int) -> int:
        """The `seed` that the first rank passes. All ranks call it together."""
        ranks = getattr(self.trainer.strategy, "ranks", Ranks()) if self.trainer else Ranks()
        return ranks.first(lambda: seed)


class SingleBatch:
    """A loader whose one batch is itself. Lightning would take a list for a list of loaders."""

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Self]:
        yield self
