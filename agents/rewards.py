"""The reward that training maximises: the sum of a list of small terms."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

from envhub.agents.records import Episode, Trajectory, moves_among
from envhub.errors import Fault, check_range, describe


class Reward(ABC):
    """Subclass it, and list the subclass among a config's `rewards`."""

    @abstractmethod
    def __call__(self, episode: Episode, trajectory: Trajectory) -> Sequence[float]:
        """One reward per turn of `trajectory`, which holds the environment's own rewards."""


@dataclass(frozen=True)
class EnvReward(Reward):
    """The environment's reward for each turn, times `scale`."""

    scale: float = 1.0

    def __post_init__(self) -> None:
        check_range("scale", self.scale, -math.inf)

    def __call__(self, episode: Episode, trajectory: Trajectory) -> Sequence[float]:
        return [self.scale * turn.reward for turn in trajectory.turns]


@dataclass(frozen=True)
class SuccessBonus(Reward):
    """`value` on the last turn of a successful episode."""

    value: float = 1.0

    def __post_init__(self) -> None:
        check_range("value", self.value, -math.inf)

    def __call__(self, episode: Episode, trajectory: Trajectory) -> Sequence[float]:
        success = episode.success if trajectory.success is None else trajectory.success
        return [0.0] * (len(trajectory.turns) - 1) + [self.value * success]


@dataclass(frozen=True)
class OutcomeReward(Reward):
    """The episode's final score, times `scale`, on its last turn."""

    scale: float = 1.0

    def __post_init__(self) -> None:
        check_range("scale", self.scale, -math.inf)

    def __call__(self, episode: Episode, trajectory: Trajectory) -> Sequence[float]:
        score = episode.score_of(trajectory)
        return [0.0] * (len(trajectory.turns) - 1) + [self.scale * (score or 0.0)]


@dataclass(frozen=True)
class FormatReward(Reward):
    """`value` if every reply is well formed. Each turn earns its share, so length earns nothing."""

    value: float = 0.1

    def __post_init__(self) -> None:
        check_range("value", self.value, -math.inf)

    def __call__(self, episode: Episode, trajectory: Trajectory) -> Sequence[float]:
        share = self.value / max(len(moves_among(trajectory.turns)), 1)
        return [share * (turn.well_formed and not turn.aside) for turn in trajectory.turns]


@dataclass(frozen=True)
class StepReward(Reward):
    """`value` on every turn. Below 0, it favours short episodes."""

    value: float = -0.01

    def __post_init__(self) -> None:
        check_range("value", self.value, -math.inf)

    def __call__(self, episode: Episode, trajectory: Trajectory) -> Sequence[float]:
        return [0.0 if turn.aside else self.value for turn in trajectory.turns]


def apply_rewards(episode: Episode, rewards: Sequence[Reward]) -> Episode:
    """The episode with the terms' sum as its turns' rewards. A broken term makes it a fault."""
    if episode.faulted:
        return episode
    try:
        rewarded = [
            _apply(episode, t, rewards) if t.turns and not t.player else t
            for t in episode.trajectories
        ]
    except Fault as fault:
        return replace(episode, termination="fault", score=None, success=False, error=str(fault))
    return replace(episode, trajectories=tuple(rewarded))


def _apply(episode: Episode, trajectory: Trajectory, rewards: Sequence[Reward]) -> Trajectory:
    totals = [0.0] * len(trajectory.turns)
    for reward in rewards:
        name = type(reward).__name__
        try:
            terms = [float(term) for term in reward(episode, trajectory)]
        except Exception as error:
            raise Fault(f"the reward {name} raised {describe(error)}") from error
        if len(terms) != len(totals) or not all(map(math.isfinite, terms)):
            raise Fault(f"the reward {name} must give one finite number per turn, not {terms}")
        totals = [total + term for total, term in zip(totals, terms, strict=True)]
    if not math.isfinite(sum(map(abs, totals))):
        raise Fault("the rewards overflow")
    turns = (replace(turn, reward=r) for turn, r in zip(trajectory.turns, totals, strict=True))
    return replace(trajectory, turns=tuple(turns))
