"""What a set of episodes adds up to."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple, Self

from envhub.agents.penalties import RepetitionPenalty
from envhub.agents.records import Episode, Trajectory, Turn, moves_among
from envhub.errors import ConfigError, Fault

_REPEATS = RepetitionPenalty(value=1.0)


class Effort(NamedTuple):
    """What an episode's own player did and spent.

    Attributes:
        steps: Its turns, without asides.
        invalid: The steps whose action was not admissible.
        repeated: The steps that `RepetitionPenalty` charges for, with its defaults.
        input_tokens: Of all its prompts, each counted in full. None where nobody counted any.
    """

    steps: int
    invalid: int
    repeated: int
    input_tokens: int | None
    output_tokens: int | None

    @classmethod
    def of(cls, episode: Episode) -> Self:
        turns = episode.own_turns
        moves, tokens = moves_among(turns), [*filter(None, map(_tokens, turns))]
        return cls(
            steps=len(moves),
            invalid=sum(not turn.valid for turn in moves),
            repeated=sum(cost < 0 for own in episode.own for cost in _REPEATS(episode, own)),
            input_tokens=sum(read for read, _ in tokens) if tokens else None,
            output_tokens=sum(written for _, written in tokens) if tokens else None,
        )


def _tokens(turn: Turn) -> tuple[int, int] | None:
    usage = record.usage if (record := turn.tokens or turn.chat) else None
    return (usage.input_tokens, usage.output_tokens) if usage else None


@dataclass(frozen=True, kw_only=True)
class TypeSummary:
    """Means over the episodes of one type of task, or of one role."""

    score: float
    success: float
    episodes: int


@dataclass(frozen=True, kw_only=True)
class Summary:
    """Means over the episodes that did not fault.

    Attributes:
        episodes: How many episodes the means are over.
        faults: How many others ended in a fault or a timeout.
        turns: Turns per episode, without asides.
        model_calls: Replies per episode, or what a search spent.
        look_ahead: The search that chose the episodes, if any. It has seen the scores of futures
            that were not played, so its results are not a policy's.
        invalid: The share of turns whose action was not admissible.
        terminations: How many episodes, faulted ones included, ended for each reason.
        source: Which data the tasks came from.
        task_types: The results for each type of task, where the environment has several.
        roles: In a game, the player's results in each seat.
    """

    score: float
    success: float
    episodes: int
    faults: int
    turns: float
    model_calls: float
    look_ahead: str
    invalid: float
    terminations: dict[str, int]
    source: str
    task_types: dict[str, TypeSummary]
    roles: dict[str, TypeSummary]


def summarise(episodes: Iterable[Episode]) -> Summary:
    """Raises if no episode finished or none could start: a score would then mean nothing."""
    episodes = list(episodes)
    finished = [episode for episode in episodes if not episode.faulted]
    if not finished:
        cause = f"; the first: {episodes[0].error}" if episodes else ""
        raise Fault(f"none of {len(episodes)} episodes finished{cause}")
    turns = moves_among(turn for episode in finished for turn in episode.own_turns)
    if not turns and finished[0].termination == "prompt_limit":
        raise ConfigError(f"not even the first prompt of any episode fits: {finished[0].error}")
    return Summary(
        score=fmean(episode.score or 0.0 for episode in finished),
        success=fmean(episode.success for episode in finished),
        episodes=len(finished),
        faults=len(episodes) - len(finished),
        turns=len(turns) / len(finished),
        model_calls=fmean(
            len(e.own_turns) if e.model_calls is None else e.model_calls for e in finished
        ),
        look_ahead=", ".join(sorted({episode.look_ahead for episode in finished} - {""})),
        invalid=fmean(not turn.valid for turn in turns) if turns else 0.0,
        terminations=dict(sorted(Counter(episode.termination for episode in episodes).items())),
        source="; ".join(sorted({episode.source for episode in finished})),
        task_types={
            name: _summarise_type([episode for episode in finished if episode.task_type == name])
            for name in sorted({episode.task_type for episode in finished} - {""})
        },
        roles={role: _summarise_type(own) for role, own in by_role(finished).items()},
    )


def by_role(episodes: Iterable[Episode]) -> dict[str, list[Trajectory]]:
    """The player's trajectories in games."""
    seated = [t for episode in episodes for t in episode.own if t.score is not None]
    return {r: [t for t in seated if t.agent == r] for r in sorted({t.agent for t in seated})}


def _summarise_type(episodes: Sequence[Episode | Trajectory]) -> TypeSummary:
    return TypeSummary(
        score=fmean(episode.score or 0.0 for episode in episodes),
        success=fmean(bool(episode.success) for episode in episodes),
        episodes=len(episodes),
    )
