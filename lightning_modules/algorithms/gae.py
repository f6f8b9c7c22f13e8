"""PPO's estimators: from rewards and a critic's values to an advantage for each sampled token.

Only sampled tokens count as steps. Observations add no discount, value or reward.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from envhub.lightning_modules.algorithms.advantages import Floats, TokenValues
from envhub.lightning_modules.algorithms.critic import Critic
from envhub.validation import UnitFloat, validated


class CriticEstimator(ABC):
    """An estimator that needs a critic's values. A subclass must have a `critic`."""

    critic: Critic

    @abstractmethod
    def __call__(
        self, rewards: Sequence[TokenValues], values: Sequence[TokenValues]
    ) -> tuple[Floats, Floats]:
        """The advantages and the value targets of all episodes' tokens, in order."""


@dataclass(frozen=True, kw_only=True)
@validated
class GAE(CriticEstimator):
    """Generalized advantage estimation (Schulman et al. 2016), token by token across turns.

    Attributes:
        gamma: The discount from one sampled token to the next.
        lam: Lambda. At 1 the critic is only a baseline; lower values lean on it more.
        whiten: Standardize the advantages over all tokens of the iteration.
        critic: Where values come from, and how they are trained.
    """

    gamma: UnitFloat = 1.0
    lam: UnitFloat = 1.0
    whiten: bool = True
    critic: Critic = field(default_factory=Critic)

    def __call__(
        self, rewards: Sequence[TokenValues], values: Sequence[TokenValues]
    ) -> tuple[Floats, Floats]:
        advantages = np.concatenate(list(map(self.advantages, rewards, values)))
        targets = advantages + np.concatenate([turn for episode in values for turn in episode])
        if self.whiten and len(advantages) > 1:
            advantages = (advantages - advantages.mean()) / np.sqrt(advantages.var(ddof=1) + 1e-8)
        return advantages, targets

    def advantages(self, rewards: TokenValues, values: TokenValues) -> Floats:
        """One episode's advantages, before whitening. Each value is taken before its token."""
        return _gae(np.concatenate(rewards), np.concatenate(values), self.gamma, self.lam)


@dataclass(frozen=True, kw_only=True)
@validated
class BiLevelGAE(GAE):
    """RAGEN's GAE (Wang et al. 2025): first across turns, and then within each.

    Attributes:
        turn_gamma: The discount from one turn to the next. `gamma` acts within a turn.
    """

    turn_gamma: UnitFloat = 0.95

    def advantages(self, rewards: TokenValues, values: TokenValues) -> Floats:
        last = np.array([turn[-1] for turn in values])
        across = _gae(np.array([turn.sum() for turn in rewards]), last, self.turn_gamma, self.lam)
        within = [
            _gae(np.append(np.zeros(len(turn) - 1), turn_return), turn, self.gamma, self.lam)
            for turn, turn_return in zip(values, across + last, strict=True)
        ]
        return np.concatenate(within)


def _gae(rewards: Floats, values: Floats, gamma: float, lam: float) -> Floats:
    """Each step's advantage. The value after the last step is 0, even at a turn limit."""
    advantages = (rewards + gamma * np.append(values[1:], 0.0) - values).tolist()
    for step in reversed(range(len(advantages) - 1)):
        advantages[step] += gamma * lam * advantages[step + 1]
    return np.array(advantages)
