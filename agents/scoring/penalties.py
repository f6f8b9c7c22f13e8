"""Reward terms for how an agent behaves, whatever it achieves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Interval

from envhub.agents.records.episodes import Episode, Trajectory, Turn, moves_among
from envhub.agents.scoring.rewards import Reward
from envhub.errors import ConfigError
from envhub.validation import NonNegativeFloat, PositiveInt, check, validated

Invalid = Literal["format", "action", "either"]


def is_invalid(turn: Turn, when: Invalid) -> bool:
    """Whether the turn is invalid. Being cut off is no excuse, or long replies would pay."""
    return (not turn.well_formed and when != "action") or (not turn.valid and when != "format")


@dataclass(frozen=True)
@validated
class InvalidActionPenalty(Reward):
    """Subtracts `value` from the reward of each invalid turn.

    Attributes:
        when: What counts as invalid: a bad `format`, an inadmissible `action`, or `either`.
    """

    value: NonNegativeFloat = 0.1
    when: Invalid = "either"

    def __call__(self, episode: Episode, trajectory: Trajectory) -> Sequence[float]:
        return [-self.value * is_invalid(turn, self.when) for turn in trajectory.turns]


@dataclass(frozen=True, kw_only=True)
@validated
class LengthPenalty(Reward):
    """Penalizes long replies with DAPO's soft limit on sampled tokens (Yu et al. 2025).

    Attributes:
        limit: At this many tokens or more, the penalty is `value`.
        buffer: The penalty grows from 0 over this many tokens before the limit. By default, all.
        per: Whether tokens are counted in each `turn`, or in the whole `episode`.
    """

    limit: PositiveInt
    buffer: PositiveInt | None = None
    value: NonNegativeFloat = 1.0
    per: Literal["turn", "episode"] = "turn"

    def __post_init__(self) -> None:
        if self.buffer is not None:
            check("LengthPenalty: buffer", self.buffer, Annotated[int, Interval(le=self.limit)])

    def __call__(self, episode: Episode, trajectory: Trajectory) -> Sequence[float]:
        if not any(turn.tokens for turn in trajectory.turns):
            raise ConfigError("it counts sampled tokens, and this player has none")
        lengths = [len(t.tokens.response_ids) if t.tokens else 0 for t in trajectory.turns]
        if self.per == "episode":
            lengths = [0] * (len(lengths) - 1) + [sum(lengths)]
        buffer = self.buffer or self.limit
        return [-self.value * min(max((n - self.limit + buffer) / buffer, 0), 1) for n in lengths]


@dataclass(frozen=True, kw_only=True)
@validated
class RepetitionPenalty(Reward):
    """Subtracts `value` from the reward of each turn that continues a loop.

    States are compared by their anchors, so an action that is repeated to some effect, such as a
    swipe down a long page, costs nothing. All malformed replies count as one action, so varying
    their words does not avoid the penalty.

    Attributes:
        repeats: An action that changes nothing is a loop from this many times in a row.
        max_cycle: A sequence of up to this many actions that ends where it began is a loop once it
            has been played twice.
    """

    value: NonNegativeFloat = 0.1
    repeats: Annotated[int, Ge(2)] = 3
    max_cycle: Annotated[int, Interval(ge=1, le=100)] = 5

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
