"""Direct preference optimization (Rafailov et al. 2023), over whole episodes."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from envhub.lightning_modules.data.samples import PairDataModule
from envhub.lightning_modules.offline import OfflineModule
from envhub.lightning_modules.packing.batch import Batch
from envhub.validation import NonNegativeFloat, PositiveFloat, check


class DPOModule(OfflineModule):
    """DPO on pairs of episodes of one task. The reference model is the initial policy.

    Args:
        beta: An episode's reward is this times the log-ratio of its replies to the reference.
        sft_weight: The weight of the SFT loss on the better episodes, which keeps them likely.
    """

    data_kind = PairDataModule
    default_lr = 1e-6
    headline = ("margin", "accuracy")
    has_reference = True
    needs_whole_examples = True

    def __init__(
        self, *args: Any, beta: float = 0.1, sft_weight: float = 0.0, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        check("beta", beta, PositiveFloat)
        check("sft_weight", sft_weight, NonNegativeFloat)
        self._beta = beta
        self._sft_weight = sft_weight

    def _backward(self, batch: Batch) -> dict[str, float]:
        # A pair may span packs and ranks, so its margin needs a forward pass of its own first.
        logprobs = batch.gather(self.models.logprobs).requires_grad_()
        metrics = self._terms(batch, logprobs)
        self._descend(batch, *torch.autograd.grad(metrics["loss"], logprobs))
        return {name: value.item() for name, value in metrics.items()}

    def _measure(self, batch: Batch) -> tuple[dict[str, float], int]:
        metrics = self._terms(batch, batch.gather(self.models.logprobs))
        return {k: value.item() for k, value in metrics.items()}, len(batch.episodes) // 2

    def _terms(self, batch: Batch, logprobs: Tensor) -> dict[str, Tensor]:
        """The loss and its metrics. The batch's episodes alternate between chosen and rejected."""
        episodes = batch.sequences("episode")
        ratios = logprobs - batch.gather(self.models.reference_logprobs)
        rewards = ratios.new_zeros(len(batch.episodes)).index_add(0, episodes, ratios)
        chosen, rejected = self._beta * rewards.view(-1, 2).T
        margins = chosen - rejected
        likelihood = logprobs[episodes % 2 == 0].mean()
        return {
            "loss": -logsigmoid(margins).mean() - self._sft_weight * likelihood,
            "margin": margins.mean(),
            "accuracy": (margins.sign().mean() + 1) / 2,
            "chosen_reward": chosen.mean(),
            "rejected_reward": rejected.mean(),
        }
