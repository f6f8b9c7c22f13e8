"""Estimators that need no critic: from a group's rewards to an advantage for each turn."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from envhub.agents.records.episodes import Group, Trajectory
from envhub.errors import ConfigError, check_choice, check_range

Floats = NDArray[np.float64]


class Estimator(ABC):
    """Subclass it, and name the subclass as a config's `estimator`."""

    @abstractmethod
    def __call__(self, group: Group) -> Sequence[Sequence[float]]:
        """For each of `group.trajectories`, an advantage per turn.

        In training the group has no faults, and two or more trajectories, each with turns.
        """


class GroupBaseline(Estimator):
    """Compares the episodes' total rewards, and gives every turn its episode's result."""

    @abstractmethod
    def compare(self, values: ArrayLike) -> Floats:
        """How much better each value is than the others."""

    def __call__(self, group: Group) -> Sequence[Sequence[float]]:
        trajectories = group.trajectories
        advantages = np.asarray(self.compare(np.array([t.reward for t in trajectories])))
        weights = (sharing_weights(copies, len(trajectories)) for copies in group.copies)
        return [(a * row).tolist() for a, row in zip(advantages, weights, strict=True)]


@dataclass(frozen=True, kw_only=True)
class GRPO(GroupBaseline):
    """Group-relative advantages (Shao et al. 2024): each episode's standardised total reward.

    Args:
        epsilon: Added to the standard deviation.
    """

    epsilon: float = 1e-6

    def __post_init__(self) -> None:
        check_range("epsilon", self.epsilon)

    def compare(self, values: ArrayLike) -> Floats:
        return standardise(values, self.epsilon)


@dataclass(frozen=True)
class DrGRPO(GroupBaseline):
    """The total reward less the group's mean (Liu et al. 2025). Pair it with a constant divisor."""

    def compare(self, values: ArrayLike) -> Floats:
        return centre(values)


@dataclass(frozen=True)
class RLOO(GroupBaseline):
    """The total reward less the mean of the other episodes' (Ahmadian et al. 2024)."""

    def compare(self, values: ArrayLike) -> Floats:
        centred = centre(values)
        return centred * len(centred) / max(len(centred) - 1, 1)


class Stepwise(Estimator):
    """rLLM's stepwise advantage.

    Args:
        mode: `broadcast` gives each turn its episode's advantage. `per_step` compares the rewards
            of the turns that have the same index, whatever their states. A turn with no
            such rival gets 0.
        baseline: How values are compared. By default, `GRPO`.
        gamma: With `per_step`, compare returns at this discount. 0 is the turn's reward alone.
        divide_by_turns: With `broadcast`, share the advantage out among the episode's turns.
    """

    def __init__(
        self,
        mode: Literal["broadcast", "per_step"] = "broadcast",
        baseline: GroupBaseline | None = None,
        *,
        gamma: float = 0.0,
        divide_by_turns: bool = False,
    ) -> None:
        check_choice("mode", mode, ("broadcast", "per_step"))
        check_range("gamma", gamma, 0, 1)
        if mode == "broadcast" and gamma:
            raise ConfigError("gamma has no effect with mode: broadcast")
        if mode == "per_step" and divide_by_turns:
            raise ConfigError("divide_by_turns has no effect with mode: per_step")
        self._mode = mode
        self._baseline = baseline or GRPO()
        self._gamma = gamma
        self._divide = divide_by_turns

    def __call__(self, group: Group) -> Sequence[Sequence[float]]:
        if len(group.trajectories) == 1:
            return [[0.0] * len(group.trajectories[0].turns)]
        if self._mode == "broadcast":
            rows = self._baseline(group)
            return [[a / len(row) if self._divide else a for a in row] for row in rows]
        values = [returns(t, self._gamma) for t in group.trajectories]
        copies = group.copies
        for agent, index in {(t.agent, k) for t in group.trajectories for k in range(len(t.turns))}:
            rivals = [
                number
                for number, t in enumerate(group.trajectories)
                if t.agent == agent and index < len(t.turns)
            ]
            if len(rivals) == 1:
                values[rivals[0]][index] = 0.0
                continue
            advantages = self._baseline.compare(np.array([values[n][index] for n in rivals]))
            weights = sharing_weights([copies[n][index] for n in rivals], len(rivals))
            for number, advantage in zip(rivals, advantages * weights, strict=True):
                values[number][index] = float(advantage)
        return values


def returns(trajectory: Trajectory, gamma: float) -> list[float]:
    """Each turn's discounted sum of its own and all later rewards."""
    rewards = (turn.reward for turn in reversed(trajectory.turns))
    return [*itertools.accumulate(rewards, lambda later, now: now + gamma * later)][::-1]


def sharing_weights(copies: ArrayLike, total: int) -> Floats:
    """For turns that are each in `copies` of the `total` samples that make up their baseline.

    A turn's own copies pull the baseline towards it, which would shrink its advantage by
    1 - copies / total. The weight brings that back to the 1 - 1 / total of an unshared turn.
    """
    counts = np.asarray(copies, np.float64)
    return np.where(
        counts == 1, 1.0, (total - 1) / np.maximum(total - counts, 1) * (counts < total)
    )


def are_equal(values: ArrayLike) -> bool:
    """Up to the rounding of a sum: the same rewards in another order must not count as better."""
    values = np.asarray(values, np.float64)
    return not len(values) or bool(np.ptp(values) <= 1e-12 * np.abs(values).max())


def centre(values: ArrayLike) -> Floats:
    """Subtract the mean. A lone value has nothing to be compared with, and stays, as in verl.

    That is no advantage, so training never asks for a lone value's. Equal values give exactly 0,
    since scaling would magnify a mean that is one rounding step off.
    """
    values = np.array(values, np.float64)
    if len(values) <= 1:
        return values
    return np.zeros_like(values) if are_equal(values) else values - values.mean()


def standardise(values: ArrayLike, epsilon: float) -> Floats:
    """`centre`, divided by the sample standard deviation, which for a lone value is 1."""
    centred = centre(values)
    deviation = centred.std(ddof=1) if len(centred) > 1 else 1.0
    return centred / (deviation + epsilon) if deviation else centred
