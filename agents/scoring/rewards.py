"""The reward that training maximizes: the sum of a list of small terms."""

import logging
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from envhub.agents.records.episodes import Episode, Trajectory, Turn, moves_among
from envhub.agents.runtime.failures import ended_by
from envhub.contract import INFO_KEYS
from envhub.errors import ConfigError, Failure, Fault, Unreadable, blame
from envhub.own_info import leaves
from envhub.validation import FiniteFloat, validated

_log = logging.getLogger(__name__)

_EPISODES_WITHOUT_KEY = 100
_IN_PLACE_OF_KEY = {
    "score": "use OutcomeReward",
    "success": "use SuccessBonus",
    "is_success": "use SuccessBonus",
    "valid": "read turn.valid in a reward of your own",
}
_Terms = dict[str, list[float]]  # by a term's name, its reward for each turn


class Reward(ABC):
    """One term of the reward that training maximizes. The terms are summed for each turn.

    Subclass it, implement `__call__`, and list the subclass among a config's `rewards`.
    """

    @abstractmethod
    def __call__(self, episode: Episode, trajectory: Trajectory) -> Sequence[float]:
        """One reward per turn of `trajectory`, which holds the environment's own rewards."""


@dataclass(frozen=True)
@validated
class EnvReward(Reward):
    """The environment's reward for each turn, times `scale`."""

    scale: FiniteFloat = 1.0

    def __call__(self, episode: Episode, trajectory: Trajectory) -> Sequence[float]:
        return [self.scale * turn.reward for turn in trajectory.turns]


@dataclass(frozen=True)
@validated
class SuccessBonus(Reward):
    """Adds `value` to the last turn of a successful episode."""

    value: FiniteFloat = 1.0

    def __call__(self, episode: Episode, trajectory: Trajectory) -> Sequence[float]:
        success = episode.success if trajectory.success is None else trajectory.success
        return [0.0] * (len(trajectory.turns) - 1) + [self.value * success]


@dataclass(frozen=True)
@validated
class OutcomeReward(Reward):
    """The episode's final score, times `scale`, on its last turn."""

    scale: FiniteFloat = 1.0

    def __call__(self, episode: Episode, trajectory: Trajectory) -> Sequence[float]:
        score = episode.score_of(trajectory)
        return [0.0] * (len(trajectory.turns) - 1) + [self.scale * (score or 0.0)]


@dataclass(frozen=True)
@validated
class FormatReward(Reward):
    """Adds `value` if every reply is well formed. Each turn earns a share, whatever the length."""

    value: FiniteFloat = 0.1

    def __call__(self, episode: Episode, trajectory: Trajectory) -> Sequence[float]:
        share = self.value / max(len(moves_among(trajectory.turns)), 1)
        return [share * (turn.well_formed and not turn.aside) for turn in trajectory.turns]


@dataclass(frozen=True)
@validated
class StepReward(Reward):
    """Adds `value` to every turn. A negative value favors short episodes."""

    value: FiniteFloat = -0.01

    def __call__(self, episode: Episode, trajectory: Trajectory) -> Sequence[float]:
        return [0.0 if turn.aside else self.value for turn in trajectory.turns]


@dataclass(frozen=True)
@validated
class InfoReward(Reward):
    """A number in each turn's `info`, times `scale`. A turn that lacks the number earns 0.

    Attributes:
        name: The number's key. Dots lead into a nested dict, as in `purchase.price`.
    """

    name: str
    scale: FiniteFloat = 1.0
    _seen: Counter[bool] = field(default_factory=Counter, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.name.startswith("_"):
            raise ConfigError(
                f"InfoReward can't read {self.name!r}: a key that starts with _ never leaves the "
                "environment, so rename it"
            )
        if self.name in INFO_KEYS:
            advice = _IN_PLACE_OF_KEY.get(self.name, "put the number under a key of your own")
            raise ConfigError(
                f"InfoReward can't read {self.name!r}, which is one of EnvHub's keys: {advice}"
            )

    def __call__(self, episode: Episode, trajectory: Trajectory) -> Sequence[float]:
        values = [self._number_in(turn) for turn in trajectory.turns]
        self._seen[any(value is not None for value in values)] += 1
        if self._seen == {False: _EPISODES_WITHOUT_KEY}:
            _log.warning(f"InfoReward: no turn has had info[{self.name!r}] yet. Is the name right?")
        return [self.scale * (value or 0.0) for value in values]

    def _number_in(self, turn: Turn) -> float | None:
        """The turn's number, or None if the turn lacks the key."""
        values = dict(leaves(turn.info))
        if self.name not in values:
            if inner := next((key for key in values if key.startswith(f"{self.name}.")), None):
                raise ValueError(f"info[{self.name!r}] is a dict: name a number, such as {inner}")
            return None
        if not isinstance(value := values[self.name], int | float):
            raise ValueError(f"info[{self.name!r}] must be a finite number, not {value!r:.100}")
        return value


def term_names(rewards: Sequence[Reward]) -> list[str]:
    """A different name for each term: its class's, with any key of `info`, and then a number."""
    names = []
    uses = Counter[str]()
    for reward in rewards:
        name = type(reward).__name__ + (f".{reward.name}" if isinstance(reward, InfoReward) else "")
        uses[name] += 1
        names.append(name if uses[name] == 1 else f"{name}-{uses[name]}")
    return names


def apply_rewards(episode: Episode, rewards: Sequence[Reward]) -> Episode:
    """The episode with the terms' sum as its turns' rewards.

    A term that raises fails the episode. A failed episode gains nothing, but pays its penalties.
    """
    if episode.faulted:
        return episode
    errors = list[Failure]()
    try:
        terms = [_terms(episode, t, rewards, errors) for t in episode.trajectories]
    except Fault as fault:
        return ended_by(fault, episode)
    if errors and not episode.failed:
        episode = ended_by(errors[0], episode)
    limit = 0.0 if episode.failed else math.inf
    pairs = zip(episode.trajectories, terms, strict=True)
    rewarded = [_with_rewards(trajectory, each, limit) for trajectory, each in pairs]
    totals = (total for t in rewarded for total in t.reward_terms.values())
    if not math.isfinite(sum(map(abs, (*totals, *(u.reward for t in rewarded for u in t.turns))))):
        return ended_by(Fault("the rewards overflow"), episode)
    return replace(episode, trajectories=tuple(rewarded))


def _terms(
    episode: Episode, trajectory: Trajectory, rewards: Sequence[Reward], errors: list[Failure]
) -> _Terms:
    """Each term's rewards. The error of a term that can't read the episode goes to `errors`."""
    terms = _Terms()
    if trajectory.player or not trajectory.turns:
        return terms
    for name, reward in zip(term_names(rewards), rewards, strict=True):
        who = f"the reward {type(reward).__name__}"
        try:
            term = [float(value) for value in reward(episode, trajectory)]
            if len(term) != len(trajectory.turns) or not all(map(math.isfinite, term)):
                raise ValueError(f"it must give one finite number per turn, not {term}")
        except Exception as error:
            cause = blame(who, error, Unreadable)
            if not isinstance(cause, Failure):
                raise cause from error
            errors.append(cause)
        else:
            terms[name] = term
    return terms


def _with_rewards(trajectory: Trajectory, terms: _Terms, limit: float) -> Trajectory:
    if trajectory.player:
        return trajectory
    paid = {name: [min(value, limit) for value in term] for name, term in terms.items()}
    turns = (
        replace(turn, reward=sum((term[place] for term in paid.values()), 0.0))
        for place, turn in enumerate(trajectory.turns)
    )
    totals = {name: sum(term, 0.0) for name, term in paid.items()}
    return replace(trajectory, turns=tuple(turns), reward_terms=totals)
