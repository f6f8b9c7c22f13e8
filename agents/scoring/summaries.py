"""Summary statistics of many episodes."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple, Self

from envhub.agents.records.episodes import Episode, Outcome, Trajectory, moves_among, outcome_of
from envhub.agents.runtime.failures import BugDetector, error_of
from envhub.agents.scoring.info_means import InfoSummary, InfoTally
from envhub.agents.scoring.penalties import RepetitionPenalty
from envhub.errors import ConfigError, Fault

NO_TYPE = "unknown"
"""Among typed tasks, the type of an episode that ended before its task reported one."""

_REPEATS = RepetitionPenalty()


class EpisodeCounts(NamedTuple):
    """The policy's steps and tokens in one episode.

    Attributes:
        steps: Its turns, without asides.
        invalid: The steps whose action was not admissible.
        repeated: The steps that `RepetitionPenalty` charges for, with its defaults.
        input_tokens: The tokens of all its prompts, each counted in full. None if unknown.
    """

    steps: int
    invalid: int
    repeated: int
    input_tokens: int | None
    output_tokens: int | None

    @classmethod
    def of(cls, episode: Episode) -> Self:
        turns = episode.own_turns
        moves = moves_among(turns)
        records = (turn.tokens or turn.chat for turn in turns)
        usages = list(filter(None, (record.usage for record in records if record)))
        return cls(
            steps=len(moves),
            invalid=sum(not turn.valid for turn in moves),
            repeated=sum(cost < 0 for t in episode.own for cost in _REPEATS(episode, t)),
            input_tokens=sum(usage.input_tokens for usage in usages) if usages else None,
            output_tokens=sum(usage.output_tokens for usage in usages) if usages else None,
        )


@dataclass(frozen=True, kw_only=True)
class TypeSummary:
    """The mean score and success rate over the episodes of one task type, or of one role."""

    score: float
    success: float
    episodes: int


@dataclass(frozen=True, kw_only=True)
class Summary:
    """The results of many episodes. An episode that failed or faulted counts as unsolved.

    Attributes:
        score: The mean score.
        success: The success rate.
        episodes: How many episodes there are.
        failures: How many of them ended by the agent's own doing.
        faults: How many the infrastructure ended. They are left out of the next four figures.
        turns: Turns per episode, without asides.
        model_calls: Replies per episode, or the calls that a search made.
        invalid: The fraction of turns whose action was not admissible.
        cut_off: The fraction of replies that reached the token limit.
        look_ahead: The search that chose the episodes, if any. A search sees scores before it
            commits to an action, so its results are not a policy's.
        terminations: How many episodes ended for each reason.
        source: Which data the tasks came from.
        task_types: The results for each type of task, if the environment has several.
        roles: In a game, the policy's results in each role.
        info: The figures of each number that the environment adds to `info`, without faults.
    """

    score: float
    success: float
    episodes: int
    failures: int
    faults: int
    turns: float
    model_calls: float
    look_ahead: str
    invalid: float
    cut_off: float
    terminations: dict[str, int]
    source: str
    task_types: dict[str, TypeSummary]
    roles: dict[str, TypeSummary]
    info: dict[str, InfoSummary] = field(default_factory=dict)


class SummaryBuilder:
    """Adds episodes up as they end, without keeping them.

    Attributes:
        first_errors: The error of the first episode that `failed`, and of the first `fault`.
    """

    def __init__(self, episodes: Iterable[Episode] = ()) -> None:
        self.first_errors: dict[Outcome, str] = {}
        self._types: defaultdict[str, _ScoreTally] = defaultdict(_ScoreTally)
        self._roles: defaultdict[str, _ScoreTally] = defaultdict(_ScoreTally)
        self._all = _ScoreTally()
        self._info = InfoTally()
        self._counts = Counter[str]()
        self._endings = Counter[str]()
        self._sources = set[str]()
        self._searches = set[str]()
        self._bugs = BugDetector()
        self._too_long = ""
        for episode in episodes:
            self.add(episode)

    def add(self, episode: Episode) -> None:
        outcome = outcome_of(episode.termination, episode.score)
        if outcome != "scored":
            self.first_errors.setdefault(outcome, error_of(episode))
        self._counts[outcome] += 1
        self._endings[episode.termination] += 1
        self._bugs.add(episode)
        self._all.add(episode.score, episode.success)
        self._types[episode.task_type].add(episode.score, episode.success)
        for role, seats in by_role([episode]).items():
            for seat in seats:
                if episode.faulted:
                    self._roles[role].add(0.0, False)
                else:
                    self._roles[role].add(seat.score, bool(seat.success))
        if not episode.faulted:
            self._add_effort(episode)

    def summary(self) -> Summary:
        """The summary so far. It raises if a score would mean nothing, as `summarise` does."""
        counts = self._counts
        total = self._endings.total()
        finished = total - counts["fault"]
        if not finished:
            cause = f"; the first: {self.first_errors['fault']}" if total else ""
            raise Fault(f"none of {total} episodes finished{cause}")
        self._bugs.check()
        if self._too_long and not counts["moves"]:
            raise ConfigError(f"not even the first prompt of any episode fits: {self._too_long}")
        overall = self._all.summary()
        types = self._types if any(self._types) else {}
        return Summary(
            score=overall.score,
            success=overall.success,
            episodes=total,
            failures=counts["failed"],
            faults=counts["fault"],
            turns=counts["moves"] / finished,
            model_calls=counts["calls"] / finished,
            look_ahead=", ".join(sorted(self._searches - {""})),
            invalid=counts["invalid"] / max(counts["moves"], 1),
            cut_off=counts["cut off"] / max(counts["replies"], 1),
            terminations=dict(sorted(self._endings.items())),
            source="; ".join(sorted(self._sources - {""})),
            task_types={name or NO_TYPE: types[name].summary() for name in sorted(types)},
            roles={role: self._roles[role].summary() for role in sorted(self._roles)},
            info=self._info.summary(),
        )

    def _add_effort(self, episode: Episode) -> None:
        turns = episode.own_turns
        moves = moves_among(turns)
        counts = self._counts
        counts["moves"] += len(moves)
        counts["invalid"] += sum(not turn.valid for turn in moves)
        counts["replies"] += len(turns)
        counts["cut off"] += sum(turn.finish_reason == "length" for turn in turns)
        counts["calls"] += len(turns) if episode.model_calls is None else episode.model_calls
        for trajectory in episode.own:
            self._info.add(turn.info for turn in trajectory.turns)
        self._sources.add(episode.source)
        self._searches.add(episode.look_ahead)
        if episode.termination == "prompt_limit":
            self._too_long = self._too_long or str(episode.error)


def summarise(episodes: Iterable[Episode]) -> Summary:
    """The mean score and other statistics of some episodes.

    Raises:
        EnvHubError: A score would mean nothing: no episode finished, no prompt fit, or the agent or
            the reward function raised every time.
    """
    return SummaryBuilder(episodes).summary()


def by_role(episodes: Iterable[Episode]) -> dict[str, list[Trajectory]]:
    """The policy's trajectories in games, by role."""
    seated = [t for episode in episodes for t in episode.own if t.score is not None]
    return {r: [t for t in seated if t.agent == r] for r in sorted({t.agent for t in seated})}


class _ScoreTally:
    def __init__(self) -> None:
        self._scores = array("d")  # kept, so that their exact sum does not depend on their order
        self._successes = 0

    def add(self, score: float | None, success: bool) -> None:
        self._scores.append(score or 0.0)
        self._successes += success

    def summary(self) -> TypeSummary:
        count = len(self._scores)
        return TypeSummary(
            score=fmean(self._scores), success=self._successes / count, episodes=count
        )
