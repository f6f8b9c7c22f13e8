"""Supervised fine-tuning."""

from typing import Any

from envhub.lightning_modules.algorithms.aggregation import Aggregation
from envhub.lightning_modules.data.samples import SampleDataModule
from envhub.lightning_modules.offline import OfflineModule
from envhub.lightning_modules.packing.batch import Batch


class SFTModule(OfflineModule):
    """Supervised fine-tuning on the agent's replies. Prompts and observations carry no loss.

    Args:
        aggregation: How the tokens' losses combine into a step's. By default, their mean.
    """

    data_kind = SampleDataModule
    default_lr = 1e-5
    headline = ("loss",)

    def __init__(self, *args: Any, aggregation: Aggregation = Aggregation(), **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._aggregation = aggregation

    def _backward(self, batch: Batch) -> dict[str, float]:
        slopes = -self._aggregation.weights(batch.sequences(self._aggregation.sequence))
        return {"loss": float((slopes * self._descend(batch, slopes)).sum())}

    def _measure(self, batch: Batch) -> tuple[dict[str, float], int]:
        return {"loss": -float(batch.gather(self.models.logprobs).mean())}, len(batch)
