"""The gradient of one optimizer step: a forward and a backward pass over each of its packs."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from envhub.integrations.ranks import Ranks
from envhub.integrations.transformers.sampling.decoders import TreeDecoder
from envhub.lightning_modules.models.model_set import ModelSet
from envhub.lightning_modules.packing.batch import Batch, BatchSlice
from envhub.lightning_modules.packing.packer import Pack
from envhub.lightning_modules.update.learner import Pass, Passes, backpropagate
from envhub.lightning_modules.update.objective import LossTerms, Objective, StepInputs
from envhub.lightning_modules.update.targets import OldScores, Targets


class StepResult(NamedTuple):
    """What a step's passes found, over all ranks.

    Attributes:
        old: The old scores for the next step. Where no pass before the update computed the old
            log-probs, the first step supplies them.
    """

    metrics: dict[str, float]
    tokens_computed: int
    old: OldScores


def accumulate_gradient(
    objective: Objective,
    models: ModelSet,
    batch: Batch,
    turns: Sequence[int],
    targets: Targets,
    old: OldScores,
    *,
    accumulate: Callable[[Passes], None] = backpropagate,
    cache: TreeDecoder | None = None,
) -> StepResult:
    """Add this rank's part of the gradient of the batch's `turns`. All ranks call it together.

    `cache` is the sampler's, and may be given only while its weights are still the policy's.
    """
    parts = batch.pack(turns, unlimited=cache is not None)
    sequences = batch.sequences(objective.aggregation.sequence)
    weights = objective.token_weights(sequences, batch.places(turns))
    if old.logprobs is None:
        logprobs = torch.zeros_like(weights)
    elif objective.loss.uses_sequences and _splits_a_sequence(models, parts, sequences, cache):
        logprobs = batch.gather(models.logprobs, parts)
    else:
        logprobs = old.logprobs.clone()
    positions = batch.turn_indices(), batch.sequences("episode")
    # Each pass writes its tokens into `logprobs`, which is this step's own tensor.
    step = StepInputs(logprobs, batch.sampler_logprobs, old, targets, sequences, *positions)

    totals = _Totals()

    def loss_of(pack: Pack, places: Tensor) -> Tensor:
        scores = models.score(pack)
        logprobs[places] = scores.logprobs.detach()
        terms = objective.terms(scores, places, step)
        loss = (weights[places] * terms.losses).sum()
        totals.add(pack, weights[places], terms, loss)
        return loss

    def passes() -> Iterator[Pass]:
        totals.clear()
        for pack, places in models.passes(parts, cache):
            yield Pass(len(pack.tree), partial(loss_of, pack, places))

    accumulate(passes)
    if old.logprobs is None:
        old = old._replace(logprobs=batch.ranks.sum_shares(logprobs))
    return StepResult(totals.metrics(batch.ranks), batch.tokens_computed(parts), old)


def _splits_a_sequence(
    models: ModelSet, parts: Sequence[BatchSlice], sequences: Tensor, cache: TreeDecoder | None
) -> bool:
    """Whether a sequence may span several passes. Its ratio then needs a pass over all first."""
    if any(models.cuts(part.pack, cache) for part in parts):
        return True
    own = [number for part in parts for number in sequences[part.places].unique().tolist()]
    by_part = [number for share in models.packer.ranks.each_share(lambda: own) for number in share]
    return len(set(by_part)) < len(by_part)


class _Totals:
    """A step's losses and metrics, summed over this rank's passes.

    A user's loss may give a metric in only some passes, so each has a count of its own.
    """

    def __init__(self) -> None:
        self._sums = Counter[str]()
        self._counts = Counter[str]()

    def clear(self) -> None:
        self._sums.clear()
        self._counts.clear()

    def add(self, pack: Pack, weights: Tensor, terms: LossTerms, loss: Tensor) -> None:
        """Add a pack's part of the losses, and its metrics on the tokens that were not forced."""
        sums = {}
        if terms.value_losses is not None:
            sums["value_loss"] = (weights * terms.value_losses).sum().item()
        sums["loss"] = loss.item()
        drawn = torch.tensor(pack.drawn_from, dtype=torch.long, device=weights.device) >= 0
        sums |= {name: values[drawn].sum().item() for name, values in terms.metrics.items()}
        self._sums.update(sums)
        self._counts.update(dict.fromkeys(terms.metrics, int(drawn.sum())))

    def metrics(self, ranks: Ranks) -> dict[str, float]:
        """The losses summed over all shares, and the other metrics as means over their tokens."""
        sums = Counter[str]()
        counts = Counter[str]()
        for share_sums, share_counts in ranks.each_share(lambda: (self._sums, self._counts)):
            sums.update(share_sums)
            counts.update(share_counts)
        losses = {name: float(total) for name, total in sums.items() if name not in counts}
        return losses | {name: sums[name] / count for name, count in counts.items() if count}
