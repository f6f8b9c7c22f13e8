"""The loss of one optimiser step, and its gradient."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from envhub.integrations.transformers.sampling.decoders import TreeDecoder
from envhub.lightning_modules.algorithms.aggregation import Aggregation, sequence_sums
from envhub.lightning_modules.algorithms.importance import ImportanceWeights
from envhub.lightning_modules.algorithms.kl import KL, estimate_kl
from envhub.lightning_modules.algorithms.losses import Loss, LossInputs
from envhub.lightning_modules.models.critic import Critic
from envhub.lightning_modules.models.model_set import ModelSet
from envhub.lightning_modules.packing.batch import Batch, BatchSlice
from envhub.lightning_modules.update.targets import Targets


@dataclass(frozen=True)
class Objective:
    """The policy's loss, the KL term and the value loss, all with the same weight for a token."""

    loss: Loss
    aggregation: Aggregation = field(default_factory=Aggregation)
    kl: KL | None = None
    importance: ImportanceWeights | None = None
    critic: Critic | None = None

    def turns_to_train(self, batch: Batch, targets: Targets) -> list[bool]:
        """For each turn, whether the gradient depends on it."""
        if self.critic or (self.kl and self.kl.term == "loss") or not self.loss.needs_advantage:
            return [True] * len(batch.turns)
        episodes = [[bool(t.any()) for t in turns] for turns in batch.split(targets.advantages)]
        by_sequence = self.loss.uses_sequences or self.weighs_sequences
        if by_sequence and self.aggregation.sequence == "episode":  # all its turns make its ratio
            return [any(turns) for turns in episodes for _ in turns]
        return [turn for turns in episodes for turn in turns]

    @property
    def weighs_sequences(self) -> bool:
        return self.importance is not None and self.importance.level == "sequence"

    def backward(
        self,
        networks: ModelSet,
        batch: Batch,
        turns: Sequence[int],
        targets: Targets,
        backward: Callable[[Tensor], object],
        cache: TreeDecoder | None = None,
    ) -> dict[str, float]:
        """Add this rank's part of the gradient of `turns`, and return the metrics of all ranks.

        `cache` is the sampler's, if its weights are still the policy's.
        """
        sequences = batch.sequences(self.aggregation.sequence)
        weights = self._weights(sequences, batch.places(turns))
        parts = batch.pack(turns, unlimited=cache is not None)
        on_policy = targets.old_logprobs is None
        old = torch.zeros_like(weights) if targets.old_logprobs is None else targets.old_logprobs
        log_ratios = torch.zeros_like(weights)
        if self.loss.uses_sequences and not on_policy:
            is_cut = any(networks.cuts(part.pack, cache) for part in parts)
            if is_cut or _share_a_sequence(parts, sequences):
                log_ratios = batch.gather(networks.logprobs, parts) - old

        totals = defaultdict[str, float](float)
        for pack, places in networks.passes(batch.own(parts), cache):
            logprobs, entropies, uniform_kls, values = networks.score(pack)
            if on_policy:
                old[places] = logprobs.detach()
            log_ratios[places] = logprobs.detach() - old[places]
            advantages = targets.advantages[places]
            inputs = LossInputs(logprobs, old[places], advantages, entropies, None, uniform_kls)
            if self.importance:  # the losses are linear in a positive factor on the advantage
                factors = self.importance(old - batch.sampler_logprobs, sequences)[places]
                inputs = inputs._replace(advantages=factors * inputs.advantages)
            if self.loss.uses_sequences:
                means = sequence_sums(log_ratios, sequences) / sequences.bincount()[sequences]
                inputs = inputs._replace(sequence_log_ratios=means[places])
            losses, clipped = self.loss(inputs)
            free = torch.tensor(pack.drawn_from, dtype=torch.long, device=places.device) >= 0
            measures = {"entropy": entropies, "clip_fraction": clipped}
            measures["update_kl"] = estimate_kl(-log_ratios[places])
            if self.kl and targets.reference_logprobs is not None:
                measures["kl"] = self.kl(logprobs, targets.reference_logprobs[places])
                if self.kl.term == "loss":
                    losses = losses + self.kl.weight * measures["kl"]
            if self.critic and targets.old_values is not None and targets.returns is not None:
                errors = self.critic.losses(
                    values, targets.old_values[places], targets.returns[places]
                )
                losses = losses + self.critic.weight * errors
                totals["value_loss"] += (weights[places] * errors).sum().item()
            loss = (weights[places] * losses).sum()
            backward(loss)

            totals["loss"] += loss.item()
            totals["chosen"] += int(free.sum())
            for name, measure in measures.items():
                totals[name] += measure[free].sum().item()
        if on_policy:
            targets.old_logprobs = batch.ranks.sum(old)
        shares = batch.ranks.each(lambda: totals)
        sums = {name: sum(share[name] for share in shares) for name in totals}
        chosen = sums.pop("chosen")
        metrics = {name: sums.pop(name) for name in [*sums] if name.endswith("loss")}
        metrics["computed"] = sum(len(part.pack.tree) for part in parts if part.pack.turns)
        return metrics | {name: total / chosen for name, total in sums.items() if chosen}

    def _weights(self, sequences: Tensor, places: Tensor) -> Tensor:
        aggregation = self.aggregation
        aggregation = replace(aggregation, mode=aggregation.mode or self.loss.usual_aggregation)
        weights = torch.zeros(len(sequences), device=sequences.device)
        return weights.index_copy(0, places, aggregation.weights(sequences[places]))


def _share_a_sequence(parts: Sequence[BatchSlice], sequences: Tensor) -> bool:
    """If so, its ratio is not known until all of them have been through the model."""
    found = torch.cat([sequences[part.places].unique() for part in parts])
    return len(found.unique()) < len(found)
