"""The objective of an optimizer step, as pure functions of tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from envhub.errors import ConfigError
from envhub.lightning_modules.algorithms.advantages import TokenValues
from envhub.lightning_modules.algorithms.aggregation import Aggregation, sequence_sums
from envhub.lightning_modules.algorithms.critic import Critic
from envhub.lightning_modules.algorithms.importance import ImportanceWeights
from envhub.lightning_modules.algorithms.kl import KL, estimate_kl
from envhub.lightning_modules.algorithms.losses import ClippedLoss, Loss, LossInputs, apply_loss
from envhub.lightning_modules.algorithms.teacher import Teacher
from envhub.lightning_modules.models.model_set import TokenScores
from envhub.lightning_modules.update.targets import OldScores, Targets


class StepInputs(NamedTuple):
    """What is known of every token of the batch during one optimizer step.

    Attributes:
        logprobs: The current policy's log-probs, without a gradient, as far as they are known.
        sequences: The number of each token's sequence.
        turns: The index of each token's turn within its episode.
        episodes: The number of each token's episode.
    """

    logprobs: Tensor
    sampler_logprobs: Tensor
    old: OldScores
    targets: Targets
    sequences: Tensor
    turns: Tensor
    episodes: Tensor


class LossTerms(NamedTuple):
    """For each token of a pack, its whole loss, the critic's part of that, and its metrics."""

    losses: Tensor
    value_losses: Tensor | None
    metrics: dict[str, Tensor]


@dataclass(frozen=True)
class Objective:
    """The policy loss, the KL penalty and the value loss, which share one weight for each token."""

    loss: Loss
    aggregation: Aggregation = field(default_factory=Aggregation)
    kl: KL | None = None
    importance: ImportanceWeights | None = None
    critic: Critic | None = None
    teacher: Teacher | None = None

    def learns_from(self, part: Teacher | KL | None) -> bool:
        """Whether the gradient depends on that model's log-probs, as a user's loss's may."""
        is_users = type(self.loss).__call__ is not ClippedLoss.__call__
        return part is not None and (part.weight > 0 or is_users)

    @property
    def weighs_sequences(self) -> bool:
        """Whether an importance weight depends on a whole sequence's old log-probs."""
        return self.importance is not None and self.importance.level == "sequence"

    def turns_to_train(self, advantages: Sequence[TokenValues]) -> list[bool]:
        """For each turn, whether the gradient depends on it."""
        has_other_terms = self.critic or self.teacher or (self.kl and self.kl.term == "loss")
        if has_other_terms or not self.loss.needs_advantage:
            return [True for turns in advantages for _ in turns]
        episodes = [[bool(turn.any()) for turn in turns] for turns in advantages]
        by_sequence = self.loss.uses_sequences or self.weighs_sequences
        if by_sequence and self.aggregation.sequence == "episode":  # all its turns make its ratio
            return [any(turns) for turns in episodes for _ in turns]
        return [turn for turns in episodes for turn in turns]

    def token_weights(self, sequences: Tensor, places: Tensor) -> Tensor:
        """Each token's weight in a step on the tokens at `places`. The other tokens get 0."""
        mode = self.aggregation.mode or self.loss.usual_aggregation
        in_step = replace(self.aggregation, mode=mode).weights(sequences[places])
        return torch.zeros(len(sequences), device=sequences.device).index_copy(0, places, in_step)

    def advantages(self, targets: Targets, old: OldScores, old_logprobs: Tensor) -> Tensor:
        """Each token's advantage: the estimator's, with any teacher's mixed in.

        It is mixed as late as this because the first step's own pass may supply `old_logprobs`.
        """
        if not self.teacher:
            return targets.advantages
        assert old.teacher_logprobs is not None
        return self.teacher.advantages(targets.advantages, old.teacher_logprobs, old_logprobs)

    def terms(self, scores: TokenScores, places: Tensor, step: StepInputs) -> LossTerms:
        """The losses of one pack, whose tokens have `scores` and lie at `places` in the batch."""
        inputs = self._loss_inputs(scores, places, step)
        losses, of_loss = apply_loss(self.loss, inputs)
        if scores.logprobs.requires_grad and not losses.requires_grad:
            self._check_constant(losses)
            losses = losses + 0 * scores.logprobs  # so that every pack has a backward pass
        update_kl = estimate_kl(inputs.old_logprobs - step.logprobs[places])
        metrics = {"entropy": scores.entropies, **of_loss, "update_kl": update_kl}
        old = step.old
        if self.kl and old.reference_logprobs is not None:
            metrics["kl"] = self.kl(scores.logprobs, old.reference_logprobs[places])
            if self.kl.term == "loss":
                losses = losses + self.kl.weight * metrics["kl"]
        if inputs.teacher_logprobs is not None:
            metrics["teacher_kl"] = inputs.old_logprobs - inputs.teacher_logprobs
        value_losses = None
        if self.critic and old.values is not None and step.targets.returns is not None:
            returns = step.targets.returns[places]
            value_losses = self.critic.losses(scores.values, old.values[places], returns)
            losses = losses + self.critic.weight * value_losses
        return LossTerms(losses, value_losses, metrics)

    def _check_constant(self, losses: Tensor) -> None:
        """Refuse losses without a gradient, unless they are zeros beside another term."""
        has_other_terms = self.critic or (self.kl and self.kl.term == "loss")
        if losses.any() or (len(losses) and not has_other_terms):
            raise ConfigError(
                f"the loss {type(self.loss).__name__} gave losses without a gradient: compute them "
                "from tokens.logprobs, and don't detach them"
            )

    def _loss_inputs(self, scores: TokenScores, places: Tensor, step: StepInputs) -> LossInputs:
        # Without old log-probs, this is the first step, and the policy is still the old one.
        old = step.logprobs if step.old.logprobs is None else step.old.logprobs
        advantages = self.advantages(step.targets, step.old, old)[places]
        if self.importance:  # the losses are linear in a positive factor on the advantage
            factors = self.importance(old - step.sampler_logprobs, step.sequences)
            advantages = factors[places] * advantages
        log_ratios = None
        if self.loss.uses_sequences:
            lengths = step.sequences.bincount()[step.sequences]
            log_ratios = (sequence_sums(step.logprobs - old, step.sequences) / lengths)[places]
        return LossInputs(
            scores.logprobs,
            old[places],
            advantages,
            scores.entropies,
            log_ratios,
            scores.uniform_kls,
            reference_logprobs=_at(places, step.old.reference_logprobs),
            teacher_logprobs=_at(places, step.old.teacher_logprobs),
            turns=step.turns[places],
            episodes=step.episodes[places],
        )


def _at(places: Tensor, row: Tensor | None) -> Tensor | None:
    return None if row is None else row[places]
