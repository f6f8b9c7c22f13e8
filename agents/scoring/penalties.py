"""Reward terms for how an agent behaves, whatever it achieves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from envhub.agents.records.episodes import Episode, Trajectory, Turn, moves_among
from envhub.agents.scoring.rewards import Reward
from envhub.errors import ConfigError, check_choice, check_count, check_range

Invalid = Literal["format", "action", "either"]


def is_invalid(turn: Turn, when: Invalid) -> bool:
    """Whether the turn is invalid. Being cut off is no excuse, or running on would pay."""
    return (not turn.well_formed and when != "action") or (not turn.valid and when != "format")


@dataclass(frozen=True)
class InvalidActionPenalty(Reward):
    """Takes `value` from each invalid turn.

    Args:
        when: What is invalid: a bad `format`, an inadmissible `action`, or `either`.
    """

    value: float = 0.1
    when: Invalid = "either"

    def __post_init__(self) -> None:
        check_range("value", self.value)
        check_choice("when", self.when, get_args(Invalid))

    def __call__(self, episode: Episode, trajectory: Trajectory) -> Sequence[float]:
        return [-self.value * is_invalid(turn, self.when) for turn in trajectory.turns]


@dataclass(frozen=True, kw_only=True)
class LengthPenalty(Reward):
    """DAPO's soft limit on sampled tokens (Yu et al. 2025).

    Args:
        limit: At this many tokens or more, the penalty is `value`.
        buffer: It grows from 0 over this many tokens before the limit. By default, over all.
        per: Whether tokens are counted in each `turn`, or in the whole `episode`.
    """

    limit: int
    buffer: int | None = None
    value: float = 1.0
    per: Literal["turn", "episode"] = "turn"

    def __post_init__(self) -> None:
        check_count("limit", self.limit)
        if self.buffer is not None:
            check_count("buffer", self.buffer, 1, self.limit)
        check_range("value", self.value)
        check_choice("per", self.per, ("turn", "episode"))

    def __call__(self, episode: Episode, trajectory: Trajectory) -> Sequence[float]:
        if not any(turn.tokens for turn in trajectory.turns):
            raise ConfigError("it counts sampled tokens, and this player has none")
        lengths = [len(t.tokens.response_ids) if t.tokens else 0 for t in trajectory.turns]
        if self.per == "episode":
            lengths = [0] * (len(lengths) - 1) + [sum(lengths)]
        buffer = self.buffer or self.limit
        return [-self.value * min(max((n - self.limit + buffer) / buffer, 0), 1) for n in lengths]


@dataclass(frozen=True, kw_only=True)
class RepetitionPenalty(Reward):
    """Takes `value` from each turn that goes on repeating what leads nowhere.

    States are told by their anchors, so an action that is repeated to some effect, such as a swipe
    down a long page, costs nothing. All malformed replies count as one action, so that running on
    in new words is no way round it.

    Args:
        repeats: An action that changes nothing counts from this many times in a row.
        max_cycle: A row of up to this many actions that ends where it began counts once it has
            been played twice.
    """

    value: float = 0.1
    repeats: int = 3
    max_cycle: int = 5

    def __post_init__(self) -> None:
        check_range("value", self.value)
        check_count("repeats", self.repeats, 2)
        check_count("max_cycle", self.max_cycle, 1, 100)

    def __call__(self, episode: Episode, trajectory: Trajectory) -> Sequence[float]:
        moves = moves_among(trajectory.turns)
        anchors = [*(turn.anchor for turn in moves), trajectory.last_anchor]
        actions = [turn.action if turn.well_formed else "" for turn in moves]
        steps = [(anchors[t], action, anchors[t + 1]) for t, action in enumerate(actions)]
        costs = (-self.value * self._loops(steps, end) for end in range(1, len(steps) + 1))
        return [0.0 if turn.aside else next(costs) for turn in trajectory.turns]

    def _loops(self, steps: Sequence[tuple[str, str, str]], end: int) -> bool:
        for period in range(1, self.max_cycle + 1):
            start = end - max(2 * period, self.repeats)
            if start >= 0 and steps[start : end - period] == steps[start + period : end]:
                return True
        return False
