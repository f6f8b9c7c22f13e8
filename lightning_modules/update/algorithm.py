"""An RL algorithm as a whole: which groups it learns from, and its steps on them."""

import logging
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from envhub.agents import Group
from envhub.errors import ConfigError
from envhub.integrations.transformers.sampling.decoders import TreeDecoder
from envhub.lightning_modules.algorithms import estimation
from envhub.lightning_modules.algorithms.advantages import Estimator
from envhub.lightning_modules.algorithms.allocation import Allocation
from envhub.lightning_modules.algorithms.gae import CriticEstimator
from envhub.lightning_modules.models.model_set import ModelSet
from envhub.lightning_modules.packing.batch import Batch
from envhub.lightning_modules.update import diagnostics
from envhub.lightning_modules.update.gradient import accumulate_gradient
from envhub.lightning_modules.update.learner import Passes
from envhub.lightning_modules.update.objective import Objective
from envhub.lightning_modules.update.targets import (
    OldScores,
    Targets,
    compute_targets,
    score_before_update,
    token_rewards,
)

_log = logging.getLogger(__name__)


class Optimization(NamedTuple):
    """How a run takes its optimizer steps.

    Attributes:
        accumulate: Computes the gradient of a step's passes.
        step: Applies that gradient, given the loss, and returns metrics.
        cache: The sampler's cache, if the first step can start from what is in it.
    """

    accumulate: Callable[[Passes], None]
    step: Callable[[float], dict[str, float]]
    cache: TreeDecoder | None = None


class Update(NamedTuple):
    """An iteration's update, once it is done.

    Attributes:
        batch: The batch, in which only the turns that were trained on are active.
        targets: What the tokens were trained towards, with a teacher's part of the advantages.
    """

    batch: Batch
    targets: Targets
    old: OldScores
    metrics: dict[str, float]


@dataclass(frozen=True)
class Algorithm:
    """The parts that lead from rewarded groups to optimizer steps. `RLModule` describes them."""

    estimator: Estimator | CriticEstimator
    allocation: Allocation
    objective: Objective
    epochs: int = 1
    mini_batch_size: int | None = None

    def __post_init__(self) -> None:
        self._check_weights()
        kl = self.objective.kl
        if kl and kl.term == "reward" and kl.has_other_reference and not self.objective.critic:
            _log.warning(
                "With kl.term: reward, %s sees only the sum of the KL penalties of a turn or an "
                "episode, and all its tokens get one advantage. To distill %s token by token, set "
                "model.teacher to it instead.",
                type(self.estimator).__name__,
                kl.reference,
            )

    def _check_weights(self) -> None:
        """Refuse what a teacher's `reward_weight` of 0 leaves without effect."""
        teacher, kl = self.objective.teacher, self.objective.kl
        if not teacher or teacher.reward_weight:
            return
        if kl and kl.weight and kl.term == "reward":
            raise ConfigError(
                "kl.term: reward has no effect with teacher.reward_weight: 0. Set kl.term to loss"
            )
        if not (self.objective.learns_from(teacher) or self.objective.learns_from(kl)):
            raise ConfigError(
                "teacher.weight and teacher.reward_weight are both 0, so there is nothing to learn "
                "from: raise one of them"
            )

    @property
    def compares_episodes(self) -> bool:
        """Whether advantages come from comparing a group's episodes."""
        teacher = self.objective.teacher
        return not (self.objective.critic or (teacher and teacher.reward_weight == 0))

    def trainable(self, groups: Sequence[Group]) -> list[Group]:
        """The groups without the episodes that nothing can be learned from."""
        if self.objective.teacher:  # which needs no second episode to compare with
            return estimation.with_turns(groups)
        return estimation.trainable(self.estimator, groups)

    def has_signal(self, group: Group) -> bool:
        """Whether the group's rewards, or a teacher, favor some of its tokens over others."""
        if self.objective.learns_from(self.objective.teacher):
            return bool(self.trainable([group]))
        return estimation.has_signal(self.estimator, self.allocation, group)

    @property
    def without_signal(self) -> str | None:
        """What to warn of if no group has a signal. Moving towards another model needs none."""
        kl = self.objective.kl
        if not (kl and self.objective.learns_from(kl)):
            return "there is nothing to learn from"
        return None if kl.has_other_reference else "the KL penalty only holds the policy in place"

    def update(
        self,
        models: ModelSet,
        groups: Sequence[Group],
        batch: Batch,
        optimization: Optimization,
        seed: int,
    ) -> Update:
        """Scores -> advantages -> steps, on the `batch` of `groups`. All ranks call it together."""
        objective = self.objective
        old = score_before_update(models, batch, objective.kl)
        rewards = token_rewards(self.allocation, objective.kl, batch, old)
        targets = compute_targets(self.estimator, groups, rewards, batch, old)
        batch = batch.only(objective.turns_to_train(batch.split(targets.advantages)))
        metrics, old = self._optimize(models, batch, targets, old, optimization, seed)
        assert old.logprobs is not None
        advantages = objective.advantages(targets, old, old.logprobs)
        return Update(batch, targets._replace(advantages=advantages), old, metrics)

    def _optimize(
        self,
        models: ModelSet,
        batch: Batch,
        targets: Targets,
        old: OldScores,
        optimization: Optimization,
        seed: int,
    ) -> tuple[dict[str, float], OldScores]:
        """Take a step on each mini-batch of each epoch. Returns metrics, and `old` completed."""
        # A first step on the whole batch finds the old log-probs itself, which saves this pass.
        needs_old = self.objective.weighs_sequences or batch.is_split_by(self.mini_batch_size)
        if needs_old and old.logprobs is None:
            old = old._replace(logprobs=batch.gather(models.logprobs))

        accumulate, step, cache = optimization
        gradient = partial(accumulate_gradient, self.objective, models, accumulate=accumulate)
        rng = random.Random(seed)
        steps = []
        tokens = 0
        for _ in range(self.epochs):
            for turns in batch.mini_batches(self.mini_batch_size, rng):
                metrics, tokens_computed, old = gradient(batch, turns, targets, old, cache=cache)
                steps.append(metrics | step(metrics["loss"]))
                tokens += tokens_computed
                cache = None  # the weights have changed
        return diagnostics.step_metrics(steps) | {"tokens/computed": tokens / self.epochs}, old
