"""From rewarded groups to what each sampled token is trained towards.

Advantages can depend on the models, through a critic's values or a KL penalty in the reward. So the
order is `score_before_update`, `token_rewards`, `compute_targets`. Only the first rank has the
groups, so it alone has rewards and runs the estimator.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from envhub.agents import Episode, Group
from envhub.errors import ConfigError, naming
from envhub.lightning_modules.algorithms.advantages import Estimator, Floats, TokenValues
from envhub.lightning_modules.algorithms.allocation import Allocation
from envhub.lightning_modules.algorithms.estimation import check_finite, estimate, with_rewards
from envhub.lightning_modules.algorithms.gae import CriticEstimator
from envhub.lightning_modules.algorithms.kl import KL
from envhub.lightning_modules.models.model_set import ModelSet
from envhub.lightning_modules.packing.batch import Batch


class OldScores(NamedTuple):
    """The models' outputs for each token before the update. None where nothing needs them."""

    logprobs: Tensor | None = None
    values: Tensor | None = None
    reference_logprobs: Tensor | None = None
    teacher_logprobs: Tensor | None = None


class Targets(NamedTuple):
    """For each token of a batch, its advantage, and the return that a critic should predict."""

    advantages: Tensor
    returns: Tensor | None = None


@torch.no_grad()
def score_before_update(models: ModelSet, batch: Batch, kl: KL | None) -> OldScores:
    """The forward passes that a KL penalty, a teacher and a critic need, if there are any."""
    old = OldScores(
        reference_logprobs=batch.gather(models.reference_logprobs) if kl else None,
        teacher_logprobs=models.teacher_logprobs(batch),
    )
    if not (models.critic or (kl and kl.term == "reward")):
        return old
    logprobs, *_, values = batch.gather(lambda pack: torch.stack(models.score(pack)))
    return old._replace(logprobs=logprobs, values=values)


def token_rewards(
    allocation: Allocation, kl: KL | None, batch: Batch, old: OldScores
) -> Sequence[TokenValues]:
    """Each trajectory's rewards on its tokens, minus any KL penalty that belongs in the reward."""
    rewards = [allocation(trajectory) for trajectory in batch.trajectories]
    if not (rewards and kl and kl.term == "reward"):
        return rewards
    assert old.logprobs is not None
    assert old.reference_logprobs is not None
    penalties = batch.split(kl.weight * kl(old.logprobs, old.reference_logprobs))
    return [
        [reward - penalty for reward, penalty in zip(*trajectory, strict=True)]
        for trajectory in zip(rewards, penalties, strict=True)
    ]


@torch.no_grad()
def compute_targets(
    estimator: Estimator | CriticEstimator,
    groups: Sequence[Group],
    rewards: Sequence[TokenValues],
    batch: Batch,
    old: OldScores,
) -> Targets:
    """The estimator's results for `groups`, whose tokens `batch` holds."""
    if isinstance(estimator, CriticEstimator):
        assert old.values is not None
        values = old.values
        rows = batch.ranks.on_first(lambda: _with_critic(estimator, rewards, batch, values))
        advantages, returns = rows or ([], [])
        return Targets(batch.from_first(advantages), batch.from_first(returns))
    row = batch.ranks.on_first(lambda: _without_critic(estimator, groups, rewards, batch))
    return Targets(batch.from_first(row or []))


def _with_critic(
    estimator: CriticEstimator, rewards: Sequence[TokenValues], batch: Batch, values: Tensor
) -> tuple[Floats, Floats]:
    by_turn = batch.split(values)
    with naming("estimator", estimator):
        advantages, returns = estimator(rewards, by_turn)
        shapes = [np.shape(advantages), np.shape(returns)]
    if shapes != [(len(batch),)] * 2:
        raise ConfigError(
            f"the estimator {type(estimator).__name__} must give an advantage and a value target "
            f"for each of {len(batch)} tokens, not arrays of the shapes {shapes}"
        )
    inputs = (turn for trajectory in (*rewards, *by_turn) for turn in trajectory)
    check_finite(estimator, inputs, (advantages, returns))
    return advantages, returns


def _without_critic(
    estimator: Estimator, groups: Sequence[Group], rewards: Sequence[TokenValues], batch: Batch
) -> list[float]:
    by_turn = (a for group in with_rewards(groups, rewards) for a in estimate(estimator, group))
    pairs = zip(by_turn, batch.records, strict=True)
    return [a for turn, record in pairs for a in np.broadcast_to(turn, len(record.response_ids))]


def with_advantages(
    played: Sequence[Episode], trained: Sequence[Group], advantages: Sequence[float]
) -> list[Episode]:
    """The played episodes, with the `advantages` that their turns got in the `trained` groups."""
    remaining = iter(advantages)
    by_episode = {
        (episode.task, episode.seed): [next(remaining) for _ in episode.turns]
        for group in trained
        for episode in group.episodes
    }
    return [_annotated(e, by_episode.get((e.task, e.seed), [])) for e in played]


def _annotated(episode: Episode, advantages: Sequence[float]) -> Episode:
    if len(advantages) != sum(turn.tokens is not None for turn in episode.turns):
        return episode  # it was left out of training, in whole or in part
    remaining = iter(advantages)
    trajectories = []
    for trajectory in episode.trajectories:
        turns = [replace(t, advantage=next(remaining)) if t.tokens else t for t in trajectory.turns]
        trajectories.append(replace(trajectory, turns=tuple(turns)))
    return replace(episode, trajectories=tuple(trajectories))
