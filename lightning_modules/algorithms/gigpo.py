"""The GiGPO estimator. Its arrays have a row per turn, episode by episode."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Annotated, Literal

import numpy as np
from annotated_types import Interval
from numpy.typing import ArrayLike, NDArray

from envhub.agents import Group
from envhub.agents.scoring.penalties import Invalid, is_invalid
from envhub.lightning_modules.algorithms.advantages import (
    Estimator,
    Floats,
    centre,
    returns,
    sharing_weights,
    standardise,
)
from envhub.validation import NonNegativeFloat, UnitFloat, validated


@dataclass(frozen=True, kw_only=True)
@validated
class GiGPO(Estimator):
    """Group-in-group advantages (Feng et al. 2025): an episode-level plus a step-level term.

    The first term compares the group's episodes. The second compares the returns of the turns
    that are in the same state.

    Attributes:
        gamma: The discount of a turn's return.
        step_weight: The weight of the second term.
        mode: `mean_norm` subtracts the mean at both levels; `mean_std_norm` also divides by the
            standard deviation.
        baseline: Take the first term's statistics over `episodes`, as the paper does, or over
            `turns`, as its released code does, in which a longer episode counts more.
        episode_gamma: The discount of the episode's reward in the first term.
        similarity: Turns are in the same state if the difflib ratio of their anchors is at least
            this value. By default, the anchors must be equal.
        invalid_penalty: Subtracted from an invalid turn's score and return, after discounting, as
            in the released code. Unlike a reward, it does not reach earlier turns.
        invalid_when: What is invalid: a bad `format`, an inadmissible `action`, or `either`.
        epsilon: Added to a standard deviation.
    """

    gamma: UnitFloat = 0.95
    step_weight: NonNegativeFloat = 1.0
    mode: Literal["mean_norm", "mean_std_norm"] = "mean_norm"
    baseline: Literal["episodes", "turns"] = "episodes"
    episode_gamma: UnitFloat = 1.0
    similarity: Annotated[float, Interval(gt=0, lt=1)] | None = None
    invalid_penalty: NonNegativeFloat = 0.0
    invalid_when: Invalid = "format"
    epsilon: NonNegativeFloat = 1e-6

    def __call__(self, group: Group) -> Sequence[Sequence[float]]:
        advantages = self.episode_advantages(group) + self.step_weight * self.step_advantages(group)
        return [rows.tolist() for rows in _by_episode(group, advantages)]

    def episode_advantages(self, group: Group) -> Floats:
        scores = self.episode_scores(group)
        weights = sharing_weights(np.concatenate(group.copies), len(group.trajectories))
        if self.baseline == "turns":
            return weights * self._compare(scores)
        episodes = _by_episode(group, scores)
        if len(episodes) == 1:
            return np.zeros_like(scores)
        means = [rows.mean() if len(rows) else 0.0 for rows in episodes]
        return weights * self._compare(means).repeat([len(rows) for rows in episodes])

    def step_advantages(self, group: Group) -> Floats:
        values = self.step_returns(group)
        labels = self.step_groups(group)
        advantages = np.zeros_like(values)
        copies = np.concatenate(group.copies)
        for label in np.flatnonzero(np.bincount(labels) > 1):
            rows = np.flatnonzero(labels == label)
            weights = sharing_weights(copies[rows], len(rows))
            advantages[rows] = weights * self._compare(values[rows])
        return advantages

    def episode_scores(self, group: Group) -> Floats:
        totals = [returns(t, self.episode_gamma)[0] if t.turns else 0.0 for t in group.trajectories]
        lengths = [len(t.turns) for t in group.trajectories]
        return self._penalised(group, np.repeat(totals, lengths))

    def step_returns(self, group: Group) -> Floats:
        values = [value for t in group.trajectories for value in returns(t, self.gamma)]
        return self._penalised(group, np.array(values))

    def step_groups(self, group: Group) -> NDArray[np.intp]:
        """Each turn's state, as a number. It is the first state whose first anchor it matches."""
        anchors = [turn.anchor for t in group.trajectories for turn in t.turns]
        labels = dict[str, int]()
        states = list[SequenceMatcher[str]]()
        for anchor in dict.fromkeys(anchors):
            if self.similarity is None:
                labels[anchor] = len(labels)
                continue
            alike = (n for n, one in enumerate(states) if _is_alike(anchor, one, self.similarity))
            labels[anchor] = next(alike, len(states))
            if labels[anchor] == len(states):
                states.append(SequenceMatcher(b=anchor))
        return np.array([labels[anchor] for anchor in anchors], np.intp)

    def _penalised(self, group: Group, values: Floats) -> Floats:
        turns = (turn for t in group.trajectories for turn in t.turns)
        invalid = [is_invalid(turn, self.invalid_when) for turn in turns]
        return values - np.where(invalid, self.invalid_penalty, 0.0)

    def _compare(self, values: ArrayLike) -> Floats:
        return centre(values) if self.mode == "mean_norm" else standardise(values, self.epsilon)


def _is_alike(anchor: str, matcher: SequenceMatcher[str], threshold: float) -> bool:
    matcher.set_seq1(anchor)
    bounds = (matcher.real_quick_ratio, matcher.quick_ratio, matcher.ratio)  # the cheapest first
    return all(bound() >= threshold for bound in bounds)


def _by_episode(group: Group, rows: Floats) -> list[Floats]:
    return np.split(rows, np.cumsum([len(t.turns) for t in group.trajectories])[:-1])
