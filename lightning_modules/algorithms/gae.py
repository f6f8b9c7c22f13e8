"""PPO's estimators: from rewards and a critic's values to an advantage for each sampled token.

An episode is its sampled tokens alone. Observations add no discount, value or reward.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from envhub.errors import check_range
from envhub.lightning_modules.algorithms.advantages import Floats
from envhub.lightning_modules.models.critic import Critic

Turns = Sequence[Floats]
"""An episode's numbers: for each turn, one per sampled token."""


class CriticEstimator(ABC):
    """An estimator that needs values. Subclass it, and give the subclass a `critic`."""

    critic: Critic

    @abstractmethod
    def __call__(self, rewards: Sequence[Turns], values: Sequence[Turns]) -> tuple[Floats, Floats]:
        """The advantages and the value targets of all episodes' tokens, in order."""


@dataclass(frozen=True, kw_only=True)
class GAE(CriticEstimator):
    """Generalised advantage estimation (Schulman et al. 2016), token by token across turns.

    Args:
        gamma: The discount from one sampled token to the next.
        lam: Lambda. At 1 the critic is only a baseline; lower values lean on it more.
        whiten: Standardise the advantages over all tokens of the iteration.
        critic: Where values come from, and how they are trained.
    """

    gamma: float = 1.0
    lam: float = 1.0
    whiten: bool = True
    critic: Critic = field(default_factory=Critic)

    def __post_init__(self) -> None:
        check_range("gamma", self.gamma, 0, 1)
        check_range("lam", self.lam, 0, 1)

    def __call__(self, rewards: Sequence[Turns], values: Sequence[Turns]) -> tuple[Floats, Floats]:
        advantages = np.concatenate([*map(self.advantages, rewards, values)])
        targets = advantages + np.concatenate([turn for episode in values for turn in episode])
        if self.whiten and len(advantages) > 1:
            advantages = (advantages - advantages.mean()) / np.sqrt(advantages.var(ddof=1) + 1e-8)
        return advantages, targets

    def advantages(self, rewards: Turns, values: Turns) -> Floats:
        """One episode's, before whitening. A value is that of the context before its token."""
        return _gae(np.concatenate(rewards), np.concatenate(values), self.gamma, self.lam)


@dataclass(frozen=True, kw_only=True)
class BiLevelGAE(GAE):
    """RAGEN's GAE (Wang et al. 2025): first across turns, and then within each.

    Args:
        turn_gamma: The discount from one turn to the next. `gamma` acts within a turn.
    """

    turn_gamma: float = 0.95

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("turn_gamma", self.turn_gamma, 0, 1)

    def advantages(self, rewards: Turns, values: Turns) -> Floats:
        last = np.array([turn[-1] for turn in values])
        across = _gae(np.array([turn.sum() for turn in rewards]), last, self.turn_gamma, self.lam)
        within = [
            _gae(np.append(np.zeros(len(turn) - 1), worth), turn, self.gamma, self.lam)
            for turn, worth in zip(values, across + last, strict=True)
        ]
        return np.concatenate(within)


def _gae(rewards: Floats, values: Floats, gamma: float, lam: float) -> Floats:
    """After the last step, the value is 0: there is no bootstrap at a turn limit."""
    advantages = (rewards + gamma * np.append(values[1:], 0.0) - values).tolist()
    for step in reversed(range(len(advantages) - 1)):
        advantages[step] += gamma * lam * advantages[step + 1]
    return np.array(advantages)
