"""An episode's result in a word or two, such as `success`, `fault` or `player_1 won`."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from envhub.agents import Episode
from envhub.agents.records.codec import Json
from envhub.agents.records.episodes import outcome_of

_DRAW = 0.5


class Seat(NamedTuple):
    """The fields of a `Trajectory` that say how its agent did. Only a game fills in `score`."""

    agent: str
    player: str | None
    score: float | None
    success: bool | None

    @property
    def name(self) -> str:
        return f"{self.agent} ({self.player})" if self.player else self.agent


class Result(NamedTuple):
    """A result with its color, `kind`.

    Nothing is good or bad if the policy played on both sides. The color then says whether the
    `first` seat won, an `other` seat did, or it was a `draw`.
    """

    word: str
    kind: Literal["", "good", "bad", "mixed", "first", "other", "draw"]

    @property
    def is_self_play(self) -> bool:
        return self.kind in ("first", "other", "draw")


def seats_of(episode: Episode) -> list[Seat]:
    return [Seat(t.agent, t.player, t.score, t.success) for t in episode.trajectories]


def result_of(episode: Episode) -> Result:
    return _result(episode.termination, episode.score, episode.success, _scored(seats_of(episode)))


def result_json(
    termination: str, score: float | None, success: bool, seats: Sequence[Seat]
) -> Json:
    """The result, and in a game each seat's score."""
    scored = _scored(seats) if score is not None else []
    scores = [(seat.name, seat.score) for seat in scored]
    return _result(termination, score, success, scored)._asdict() | {"seats": scores}


def _scored(seats: Sequence[Seat]) -> list[Seat]:
    scored = [seat for seat in seats if seat.score is not None]
    return scored if len(scored) > 1 else []


def _result(termination: str, score: float | None, success: bool, seats: Sequence[Seat]) -> Result:
    outcome = outcome_of(termination, score)
    if outcome == "fault":
        return Result("fault", "")
    if score is None:
        return Result("unscored", "")
    if seats and outcome == "scored" and (result := _game_result(seats)):
        return result
    return Result("success", "good") if success else Result("failure", "bad")


def _game_result(seats: Sequence[Seat]) -> Result | None:
    """Who won. It is None if all succeeded or failed together, as a team does."""
    winners = [seat for seat in seats if seat.success]
    own = [seat for seat in seats if not seat.player]
    if not winners and all(seat.score == _DRAW for seat in seats):
        return Result("draw", "draw" if len(own) > 1 else "mixed")
    if len(winners) in (0, len(seats)):
        return None
    word = f"{', '.join(seat.name for seat in winners)} won"
    own_wins = [seat in winners for seat in own]
    if any(own_wins) and not all(own_wins):
        return Result(word, "first" if own_wins[0] else "other")
    return Result(word, "good" if any(own_wins) else "bad")
