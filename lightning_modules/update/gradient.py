"""The gradient of one optimizer step: a forward and a backward pass over each of its packs."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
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
    # Each pass writes its tokens into `logprobs`, which is this step's own tensor.
    step = StepInputs(logprobs, batch.sampler_logprobs, old, targets, sequences)

    totals = Counter[str]()

    def loss_of(pack: Pack, places: Tensor) -> Tensor:
        scores = models.score(pack)
        logprobs[places] = scores.logprobs.detach()
        terms = objective.terms(scores, places, step)
        loss = (weights[places] * terms.losses).sum()
        totals.update(_pack_totals(pack, weights[places], terms, loss))
        return loss

    def passes() -> Iterator[Pass]:
        totals.clear()
        for pack, places in models.passes(parts, cache):
            yield Pass(len(pack.tree), partial(loss_of, pack, places))

    accumulate(passes)
    if old.logprobs is None:
        old = old._replace(logprobs=batch.ranks.sum_shares(logprobs))
    return StepResult(_step_metrics(totals, batch.ranks), batch.tokens_computed(parts), old)


def _splits_a_sequence(
    models: ModelSet, parts: Sequence[BatchSlice], sequences: Tensor, cache: TreeDecoder | None
) -> bool:
    """Whether a sequence may span several passes. Its ratio then needs a pass over all first."""
    if any(models.cuts(part.pack, cache) for part in parts):
        return True
    own = [number for part in parts for number in sequences[part.places].unique().tolist()]
    by_part = [number for share in models.packer.ranks.each_share(lambda: own) for number in share]
    return len(set(by_part)) < len(by_part)


def _pack_totals(pack: Pack, weights: Tensor, terms: LossTerms, loss: Tensor) -> dict[str, float]:
    """A pack's part of the losses, and its metrics summed over the tokens that were not forced."""
    drawn = torch.tensor(pack.drawn_from, dtype=torch.long, device=weights.device) >= 0
    totals = {}
    if terms.value_losses is not None:
        totals["value_loss"] = (weights * terms.value_losses).sum().item()
    totals |= {"loss": loss.item(), "drawn": int(drawn.sum())}
    return totals | {name: values[drawn].sum().item() for name, values in terms.metrics.items()}


def _step_metrics(totals: Mapping[str, float], ranks: Ranks) -> dict[str, float]:
    """The losses summed over all ranks, and the other metrics as means over the drawn tokens."""
    by_rank = ranks.each(lambda: totals if ranks.leads_share else dict.fromkeys(totals, 0))
    sums = {name: sum(rank[name] for rank in by_rank) for name in totals}
    drawn = sums.pop("drawn")
    losses = {name: total for name, total in sums.items() if name.endswith("loss")}
    if not drawn:
        return losses
    return losses | {name: total / drawn for name, total in sums.items() if name not in losses}
