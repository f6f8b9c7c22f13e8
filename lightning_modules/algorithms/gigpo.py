"""Group-in-group advantages (Feng et al. 2025). Arrays have a row per turn, episode by episode."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from envhub.agents.records.episodes import Group
from envhub.agents.scoring.penalties import Invalid, is_invalid
from envhub.errors import ConfigError, check_choice, check_range
from envhub.lightning_modules.algorithms.advantages import (
    Estimator,
    Floats,
    centre,
    returns,
    sharing_weights,
    standardise,
)

Mode = Literal["mean_norm", "mean_std_norm"]
Baseline = Literal["episodes", "turns"]


@dataclass(frozen=True, kw_only=True)
class GiGPO(Estimator):
    """A turn's advantage is its episode's in the group, plus its return's among turns of its state.

    Args:
        gamma: The discount of a turn's return.
        step_weight: The weight of the second term.
        mode: `mean_norm` subtracts the mean at both levels; `mean_std_norm` also divides by the
            standard deviation.
        baseline: Take the first term's statistics over `episodes`, as the paper does, or over
            `turns`, as its released code does, in which a longer episode counts more.
        episode_gamma: The discount of the episode's reward in the first term.
        similarity: Turns are of one state if their anchors are at least this alike, by difflib's
            ratio. By default they must be equal.
        invalid_penalty: Taken from an invalid turn's own two values, after discounting, as in the
            released code. Unlike a reward, it does not reach earlier turns.
        invalid_when: What is invalid: a bad `format`, an inadmissible `action`, or `either`.
        epsilon: Added to a standard deviation.
    """

    gamma: float = 0.95
    step_weight: float = 1.0
    mode: Mode = "mean_norm"
    baseline: Baseline = "episodes"
    episode_gamma: float = 1.0
    similarity: float | None = None
    invalid_penalty: float = 0.0
    invalid_when: Invalid = "format"
    epsilon: float = 1e-6

    def __post_init__(self) -> None:
        for name in ("gamma", "episode_gamma"):
            check_range(name, getattr(self, name), 0, 1)
        for name in ("step_weight", "invalid_penalty", "epsilon"):
            check_range(name, getattr(self, name))
        check_choice("mode", self.mode, get_args(Mode))
        check_choice("baseline", self.baseline, get_args(Baseline))
        check_choice("invalid_when", self.invalid_when, get_args(Invalid))
        if self.similarity is not None and not 0 < self.similarity < 1:
            raise ConfigError(f"similarity must be between 0 and 1, or null, not {self.similarity}")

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
        return weights * self._compare(means).repeat([*map(len, episodes)])

    def step_advantages(self, group: Group) -> Floats:
        values = self.step_returns(group)
        labels = self.step_groups(group)
        advantages = np.zeros_like(values)
        copies = np.concatenate(group.copies)
        for label in np.flatnonzero(np.bincount(labels) > 1):
            rows = np.flatnonzero(labels == label)
            advantages[rows] = sharing_weights(copies[rows], len(rows)) * self._compare(
                values[rows]
            )
        return advantages

    def episode_scores(self, group: Group) -> Floats:
        totals = [returns(t, self.episode_gamma)[0] if t.turns else 0.0 for t in group.trajectories]
        lengths = [len(t.turns) for t in group.trajectories]
        return self._penalised(group, np.repeat(totals, lengths))

    def step_returns(self, group: Group) -> Floats:
        values = [value for t in group.trajectories for value in returns(t, self.gamma)]
        return self._penalised(group, np.array(values))

    def step_groups(self, group: Group) -> NDArray[np.intp]:
        """Numbered by first appearance. A turn joins the first whose founding anchor it matches."""
        anchors = [turn.anchor for t in group.trajectories for turn in t.turns]
        labels = dict[str, int]()
        founders = list[SequenceMatcher[str]]()
        for anchor in dict.fromkeys(anchors):
            if self.similarity is None:
                labels[anchor] = len(labels)
                continue
            alike = (n for n, one in enumerate(founders) if _is_alike(anchor, one, self.similarity))
            labels[anchor] = next(alike, len(founders))
            if labels[anchor] == len(founders):
                founders.append(SequenceMatcher(b=anchor))
        return np.array([labels[anchor] for anchor in anchors], np.intp)

    def _penalised(self, group: Group, values: Floats) -> Floats:
        turns = (turn for t in group.trajectories for turn in t.turns)
        return values - [self.invalid_penalty * is_invalid(t, self.invalid_when) for t in turns]

    def _compare(self, values: ArrayLike) -> Floats:
        return centre(values) if self.mode == "mean_norm" else standardise(values, self.epsilon)


def _is_alike(anchor: str, founder: SequenceMatcher[str], threshold: float) -> bool:
    founder.set_seq1(anchor)
    bounds = (founder.real_quick_ratio, founder.quick_ratio, founder.ratio)  # the cheapest first
    return all(bound() >= threshold for bound in bounds)


def _by_episode(group: Group, rows: Floats) -> list[Floats]:
    return np.split(rows, np.cumsum([len(t.turns) for t in group.trajectories])[:-1])
