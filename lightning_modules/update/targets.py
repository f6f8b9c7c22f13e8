"""From groups to what each sampled token is trained towards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from envhub.agents.records.episodes import Episode, Group
from envhub.errors import ConfigError, describe
from envhub.lightning_modules.algorithms.advantages import Estimator, Floats
from envhub.lightning_modules.algorithms.allocation import Allocation
from envhub.lightning_modules.algorithms.gae import CriticEstimator
from envhub.lightning_modules.algorithms.kl import KL
from envhub.lightning_modules.models.model_set import ModelSet
from envhub.lightning_modules.packing.batch import Batch
from envhub.lightning_modules.rollouts.collection import is_flat


@dataclass
class Targets:
    """Each is in the batch's order. The old ones come from the weights before the update.

    Attributes:
        old_logprobs: Where nothing needs them sooner, the update's first pass fills them in.
        returns: What the critic's values should be.
    """

    advantages: Tensor
    old_logprobs: Tensor | None = None
    old_values: Tensor | None = None
    returns: Tensor | None = None
    reference_logprobs: Tensor | None = None


@dataclass(frozen=True)
class TargetBuilder:
    """Places rewards on tokens, takes any KL penalty from them, and asks the estimator."""

    estimator: Estimator | CriticEstimator
    allocation: Allocation
    kl: KL | None

    def trainable(self, groups: Sequence[Group]) -> list[Group]:
        """The groups without what has no turns, if enough is left of them.

        Without a critic, an episode that is left alone in its group has no baseline.
        """
        needed = 1 if isinstance(self.estimator, CriticEstimator) else 2
        return [group for group in map(_with_turns, groups) if len(group.episodes) >= needed]

    def has_signal(self, group: Group) -> bool:
        """Whether its rewards, before any KL term, tell some turns from others."""
        group = _with_turns(group)
        rewards = [self.allocation(trajectory) for trajectory in group.trajectories]
        group = _rewarded(group, iter(rewards))
        if isinstance(self.estimator, CriticEstimator):
            totals = [trajectory.reward for trajectory in group.trajectories]
            return not is_flat(group) if len(totals) > 1 else any(totals)
        # Equal totals may still leave one, as where GiGPO prefers the faster way.
        return len(group.episodes) > 1 and (
            not is_flat(group) or any(estimate(self.estimator, group))
        )

    @torch.no_grad()
    def assign(self, groups: Sequence[Group], batch: Batch, networks: ModelSet) -> Targets:
        targets = Targets(batch.tensor([]))
        penalty = self.kl if self.kl and self.kl.term == "reward" else None
        if self.kl:
            targets.reference_logprobs = batch.gather(networks.reference_logprobs)
        if penalty or networks.critic:
            scores = batch.gather(lambda pack: torch.stack(networks.score(pack)))
            targets.old_logprobs, *_, targets.old_values = scores

        rewards = [self.allocation(trajectory) for trajectory in batch.trajectories]
        if penalty and targets.old_logprobs is not None and targets.reference_logprobs is not None:
            costs = penalty.weight * penalty(targets.old_logprobs, targets.reference_logprobs)
            rewards = [
                [*map(np.subtract, *pair)] for pair in zip(rewards, batch.split(costs), strict=True)
            ]
        if isinstance(self.estimator, CriticEstimator):
            assert targets.old_values is not None
            advantages, returns = self.estimator(rewards, batch.split(targets.old_values))
            return replace(
                targets, advantages=batch.tensor(advantages), returns=batch.tensor(returns)
            )
        remaining = iter(rewards)
        estimated = (a for g in groups for a in estimate(self.estimator, _rewarded(g, remaining)))
        per_turn = batch.ranks.first(lambda: [*estimated])  # a user's estimator may draw at random
        return replace(targets, advantages=batch.per_token(per_turn))


def estimate(estimator: Estimator, group: Group) -> list[float]:
    """Each turn's advantage. Named agents are compared only with their own kind.

    A trajectory with no rival gets 0, whatever the estimator would make of it.
    """
    rows = {}
    group = _with_turns(group)
    for agent, own in group.by_agent().items():
        is_alone = len(own.trajectories) == 1
        rows[agent] = iter(
            [[0.0] * len(own.trajectories[0].turns)] if is_alone else _checked(estimator, own)
        )
    return [value for trajectory in group.trajectories for value in next(rows[trajectory.agent])]


def with_advantages(
    played: Sequence[Episode], trained: Sequence[Group], advantages: Sequence[float]
) -> list[Episode]:
    """The played episodes, with the advantages that their copies' turns got in `trained`."""
    given = iter(advantages)
    own = {(e.task, e.seed): [next(given) for _ in e.turns] for g in trained for e in g.episodes}

    def marked(episode: Episode) -> Episode:
        values = own.get((episode.task, episode.seed), [])[::-1]
        if len(values) != sum(turn.tokens is not None for turn in episode.turns):
            return episode  # it was left out, in whole or in part
        trajectories = []
        for trajectory in episode.trajectories:
            turns = (
                replace(t, advantage=values.pop()) if t.tokens else t for t in trajectory.turns
            )
            trajectories.append(replace(trajectory, turns=tuple(turns)))
        return replace(episode, trajectories=tuple(trajectories))

    return [*map(marked, played)]


def _checked(estimator: Estimator, group: Group) -> list[list[float]]:
    """The estimator may be a user's."""
    name = type(estimator).__name__
    lengths = [len(t.turns) for t in group.trajectories]
    rows = estimator(group)
    try:
        advantages = [[float(value) for value in row] for row in rows]
    except (TypeError, ValueError) as error:
        raise ConfigError(
            f"the estimator {name} must give lists of numbers: {describe(error)}"
        ) from error
    if (found := [*map(len, advantages)]) != lengths:
        raise ConfigError(f"the estimator {name} gave {found} advantages for {lengths} turns")
    return advantages


def _with_turns(group: Group) -> Group:
    """The group without trajectories and episodes that failed before their first turn."""
    episodes = (
        replace(episode, trajectories=tuple(t for t in episode.trajectories if t.turns))
        for episode in group.episodes
    )
    return replace(group, episodes=tuple(episode for episode in episodes if episode.trajectories))


def _rewarded(group: Group, rewards: Iterator[Sequence[Floats]]) -> Group:
    """The group in which each turn's reward is the sum of its tokens'."""
    episodes = []
    for episode in group.episodes:
        trajectories = []
        for trajectory in episode.trajectories:
            pairs = zip(trajectory.turns, next(rewards), strict=True)
            turns = tuple(replace(turn, reward=float(tokens.sum())) for turn, tokens in pairs)
            trajectories.append(replace(trajectory, turns=turns))
        episodes.append(replace(episode, trajectories=tuple(trajectories)))
    return replace(group, episodes=tuple(episodes))
