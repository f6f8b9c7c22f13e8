"""Filters: which of an iteration's episodes are trained on. They act before advantages."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from envhub.agents.records.episodes import CUT_SHORT, Episode, Group, Shortfall
from envhub.errors import ConfigError, check_choice
from envhub.lightning_modules.algorithms.advantages import centre


class Filter(ABC):
    """Subclass it, and list the subclass among a config's `filters`."""

    @abstractmethod
    def __call__(self, groups: Sequence[Group]) -> Sequence[Group]:
        """What to keep of one environment's groups, which have their rewards and no faults."""


@dataclass(frozen=True)
class CompactFilter(Filter):
    """Drops episodes that were cut short, so that they count as neither failure nor baseline.

    Args:
        reasons: The terminations to drop, and `length` for any reply that was cut off.
    """

    reasons: list[Shortfall] = field(default_factory=lambda: [*CUT_SHORT])

    def __post_init__(self) -> None:
        for reason in self.reasons:
            check_choice("each of reasons", reason, CUT_SHORT)

    def __call__(self, groups: Sequence[Group]) -> Sequence[Group]:
        return [replace(g, episodes=tuple(filter(self._keeps, g.episodes))) for g in groups]

    def _keeps(self, episode: Episode) -> bool:
        return episode.endings.isdisjoint(self.reasons)


@dataclass(frozen=True)
class VarianceFilter(Filter):
    """Keeps the groups whose total rewards vary most, as StarPO-S does (Wang et al. 2025).

    Args:
        keep: The share to keep. It is rounded down, but to at least one group.
    """

    keep: float = 0.25

    def __post_init__(self) -> None:
        if not 0 < self.keep <= 1:
            raise ConfigError(
                f"VarianceFilter's keep must be above 0 and at most 1, not {self.keep}"
            )

    def __call__(self, groups: Sequence[Group]) -> Sequence[Group]:
        count = max(math.floor(self.keep * len(groups) + 1e-9), 1)
        ranked = sorted(range(len(groups)), key=lambda index: -_deviation(groups[index]))
        return [groups[index] for index in sorted(ranked[:count])]


def _deviation(group: Group) -> float:
    rewards = ([t.reward for t in own.trajectories] for own in group.by_agent().values())
    return sum(float(np.std(centre(own), ddof=1)) for own in rewards if len(own) > 1)
