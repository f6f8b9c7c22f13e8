"""Estimators that need no critic: from a group's rewards to an advantage for each turn."""

import itertools
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from envhub.agents import Group, Trajectory
from envhub.errors import ConfigError
from envhub.validation import NonNegativeFloat, UnitFloat, validated

Floats = NDArray[np.float64]

TokenValues = Sequence[Floats]
"""A trajectory's rewards, values or advantages: for each turn, one per sampled token."""

TurnAdvantage = float | Sequence[float] | Floats
"""One advantage for all of a turn's sampled tokens, or one for each."""


class Estimator(ABC):
    """Turns a group's rewards into advantages. Name a subclass as a config's `estimator`."""

    @abstractmethod
    def __call__(self, group: Group) -> Sequence[Sequence[TurnAdvantage]]:
        """For each of `group.trajectories`, an advantage per turn.

        In place of a turn's number, there may be a list with one for each of its sampled tokens.
        In training, the group has no faults. It has two or more trajectories, each with turns.
        """


class GroupBaseline(Estimator):
    """Compares the episodes' total rewards, and gives every turn its episode's result."""

    @abstractmethod
    def compare(self, values: ArrayLike) -> Floats:
        """The advantage of each value over the others."""

    def __call__(self, group: Group) -> Sequence[Sequence[float]]:
        trajectories = group.trajectories
        advantages = np.asarray(self.compare(np.array([t.reward for t in trajectories])))
        weights = (sharing_weights(copies, len(trajectories)) for copies in group.copies)
        return [(a * row).tolist() for a, row in zip(advantages, weights, strict=True)]


@dataclass(frozen=True, kw_only=True)
@validated
class GRPO(GroupBaseline):
    """Group-relative advantages (Shao et al. 2024): each episode's standardised total reward.

    Attributes:
        epsilon: Added to the standard deviation.
    """

    epsilon: NonNegativeFloat = 1e-6

    def compare(self, values: ArrayLike) -> Floats:
        return standardise(values, self.epsilon)


@dataclass(frozen=True)
class DrGRPO(GroupBaseline):
    """Dr.GRPO (Liu et al. 2025): reward minus the group's mean. Use `constant` aggregation."""

    def compare(self, values: ArrayLike) -> Floats:
        return centre(values)


@dataclass(frozen=True)
class RLOO(GroupBaseline):
    """Leave-one-out (Ahmadian et al. 2024): total reward minus the other episodes' mean."""

    def compare(self, values: ArrayLike) -> Floats:
        centred = centre(values)
        return centred * len(centred) / max(len(centred) - 1, 1)


@dataclass(frozen=True)
@validated
class Stepwise(Estimator):
    """rLLM's stepwise advantage: a group baseline over whole episodes, or over single turns.

    Attributes:
        mode: `broadcast` gives each turn its episode's advantage. `per_step` compares the rewards
            of the turns that have the same index, whatever their states. A turn that is the only
            one at its index gets 0.
        baseline: How values are compared. By default, `GRPO`.
        gamma: With `per_step`, compare returns at this discount. 0 is the turn's reward alone.
        divide_by_turns: With `broadcast`, divide the advantage by the episode's number of turns.
    """

    mode: Literal["broadcast", "per_step"] = "broadcast"
    baseline: GroupBaseline | None = None
    _: KW_ONLY
    gamma: UnitFloat = 0.0
    divide_by_turns: bool = False

    def __post_init__(self) -> None:
        if self.mode == "broadcast" and self.gamma:
            raise ConfigError("gamma has no effect with mode: broadcast")
        if self.mode == "per_step" and self.divide_by_turns:
            raise ConfigError("divide_by_turns has no effect with mode: per_step")

    def __call__(self, group: Group) -> Sequence[Sequence[float]]:
        if len(group.trajectories) == 1:
            return [[0.0] * len(group.trajectories[0].turns)]
        baseline = self.baseline or GRPO()
        if self.mode == "per_step":
            return self._per_step(group, baseline)
        rows = baseline(group)
        return [[a / len(row) if self.divide_by_turns else a for a in row] for row in rows]

    def _per_step(self, group: Group, baseline: GroupBaseline) -> list[list[float]]:
        values = [returns(trajectory, self.gamma) for trajectory in group.trajectories]
        advantages = [[0.0] * len(row) for row in values]
        copies = group.copies
        peers = defaultdict[tuple[str, int], list[int]](list)  # trajectories, by agent and turn
        for number, trajectory in enumerate(group.trajectories):
            for index in range(len(trajectory.turns)):
                peers[trajectory.agent, index].append(number)
        for (_, index), numbers in peers.items():
            if len(numbers) == 1:
                continue
            compared = baseline.compare(np.array([values[n][index] for n in numbers]))
            weights = sharing_weights([copies[n][index] for n in numbers], len(numbers))
            for number, advantage in zip(numbers, compared * weights, strict=True):
                advantages[number][index] = float(advantage)
        return advantages


def returns(trajectory: Trajectory, gamma: float) -> list[float]:
    """Each turn's discounted sum of its own and all later rewards."""
    rewards = (turn.reward for turn in reversed(trajectory.turns))
    return list(itertools.accumulate(rewards, lambda later, reward: reward + gamma * later))[::-1]


def sharing_weights(copies: ArrayLike, total: int) -> Floats:
    """The factor on the advantage of a turn that is in `copies` of a baseline's `total` samples.

    Branches share turns. A turn's copies pull the baseline towards it, which would shrink its
    advantage by 1 - copies / total. The factor restores the 1 - 1 / total of an unshared turn.
    """
    counts = np.asarray(copies, np.float64)
    if_shared = np.where(counts < total, (total - 1) / np.maximum(total - counts, 1), 0.0)
    return np.where(counts == 1, 1.0, if_shared)


def are_equal(values: ArrayLike) -> bool:
    """Whether all values are equal up to rounding, as sums of rewards in another order are."""
    values = np.asarray(values, np.float64)
    return not len(values) or bool(np.ptp(values) <= 1e-12 * np.abs(values).max())


def centre(values: ArrayLike) -> Floats:
    """The values minus their mean.

    A single value is returned unchanged, as in verl. That is no advantage, so training never asks
    for it. Equal values give exactly 0, since scaling would magnify the mean's rounding error.
    """
    values = np.array(values, np.float64)
    if len(values) <= 1:
        return values
    return np.zeros_like(values) if are_equal(values) else values - values.mean()


def standardise(values: ArrayLike, epsilon: float) -> Floats:
    """The centered values over their sample standard deviation, which is 1 for a single value."""
    centred = centre(values)
    deviation = centred.std(ddof=1) if len(centred) > 1 else 1.0
    return centred / (deviation + epsilon) if deviation else centred
