"""Direct preference optimisation (Rafailov et al. 2023), over whole episodes."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from envhub.errors import check_range
from envhub.lightning_modules.data.samples import PairDataModule
from envhub.lightning_modules.offline import OfflineModule
from envhub.lightning_modules.packing.batch import Batch


class DPOModule(OfflineModule):
    """Prefers the better of two episodes of a task. The reference is the policy as it starts.

    Args:
        beta: An episode's reward is this times the log-ratio of its replies to the reference.
        sft_weight: The weight of the SFT loss on the better episodes, which keeps them likely.
    """

    data_kind = PairDataModule
    usual_rate = 1e-6
    headline = ("margin", "accuracy")
    has_reference = True
    needs_whole_examples = True

    def __init__(
        self, *args: Any, beta: float = 0.1, sft_weight: float = 0.0, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        check_range("beta", beta, 1e-12)
        check_range("sft_weight", sft_weight)
        self._beta = beta
        self._sft_weight = sft_weight

    def _backward(self, batch: Batch) -> dict[str, float]:
        """A pair may span packs and ranks, so its margin takes a pass of its own first."""
        logprobs = batch.gather(self.networks.logprobs).requires_grad_()
        measured = self._terms(batch, logprobs)
        self._descend(batch, *torch.autograd.grad(measured["loss"], logprobs))
        return {name: value.item() for name, value in measured.items()}

    def _measure(self, batch: Batch) -> tuple[dict[str, float], int]:
        measured = self._terms(batch, batch.gather(self.networks.logprobs))
        return {k: value.item() for k, value in measured.items()}, len(batch.trajectories) // 2

    def _terms(self, batch: Batch, logprobs: Tensor) -> dict[str, Tensor]:
        """The batch's episodes alternate between chosen and rejected."""
        episodes = batch.sequences("episode")
        ratios = logprobs - batch.gather(self.networks.reference_logprobs)
        rewards = ratios.new_zeros(len(batch.trajectories)).index_add(0, episodes, ratios)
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
