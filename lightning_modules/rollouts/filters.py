"""Filters: which of an iteration's episodes are trained on. They act before advantages."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
from annotated_types import Interval

from envhub.agents.records.episodes import TRUNCATION_REASONS, Episode, Group, TruncationReason
from envhub.lightning_modules.algorithms.advantages import centre
from envhub.validation import validated


class Filter(ABC):
    """Chooses the episodes and groups to train on. List a subclass among a config's `filters`."""

    @abstractmethod
    def __call__(self, groups: Sequence[Group]) -> Sequence[Group]:
        """What to keep of one environment's groups, which have their rewards and no faults."""


@dataclass(frozen=True)
@validated
class CompactFilter(Filter):
    """Drops episodes that were cut short, so that they count as neither failure nor baseline.

    Attributes:
        reasons: The terminations to drop, and `length` for any reply that was cut off.
    """

    reasons: Sequence[TruncationReason] = field(default_factory=lambda: list(TRUNCATION_REASONS))

    def __call__(self, groups: Sequence[Group]) -> Sequence[Group]:
        return [replace(g, episodes=tuple(filter(self._keeps, g.episodes))) for g in groups]

    def _keeps(self, episode: Episode) -> bool:
        return episode.endings.isdisjoint(self.reasons)


@dataclass(frozen=True)
@validated
class VarianceFilter(Filter):
    """Keeps the groups whose total rewards vary most, as StarPO-S does (Wang et al. 2025).

    Attributes:
        keep: The share to keep. It is rounded down, but to at least one group.
    """

    keep: Annotated[float, Interval(gt=0, le=1)] = 0.25

    def __call__(self, groups: Sequence[Group]) -> Sequence[Group]:
        count = max(math.floor(self.keep * len(groups) + 1e-9), 1)
        ranked = sorted(range(len(groups)), key=lambda index: -_deviation(groups[index]))
        return [groups[index] for index in sorted(ranked[:count])]


def _deviation(group: Group) -> float:
    by_agent = ([t.reward for t in part.trajectories] for part in group.by_agent().values())
    return sum(float(np.std(centre(rewards), ddof=1)) for rewards in by_agent if len(rewards) > 1)
