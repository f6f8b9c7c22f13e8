"""Giving an episode the outcome of the error that ended it, and telling failures from bugs."""

from dataclasses import dataclass, replace

from envhub.agents.records.episodes import Episode, Termination, Trajectory
from envhub.agents.sampling.sampler import PromptTooLong
from envhub.errors import (
    EnvHubError,
    EnvTimeout,
    Failure,
    OutOfTime,
    RewardBug,
    Unreadable,
    describe,
)
from envhub.io.redaction import unresolved


def ending_of(error: BaseException) -> Termination:
    """The termination that stands for an error."""
    if isinstance(error, PromptTooLong):
        return "prompt_limit"
    if isinstance(error, EnvTimeout | OutOfTime):
        return "timeout"
    if isinstance(error, Failure):
        return "unreadable" if isinstance(error, Unreadable) else "error"
    return "fault"


def ended_by(error: BaseException, episode: Episode) -> Episode:
    """The episode as failed if `error` is a `Failure`, and otherwise as faulted."""
    cause = unresolved(describe(error))
    episode = replace(episode, termination=ending_of(error), error=cause, success=False)
    if not isinstance(error, Failure):
        return replace(episode, score=None)
    trajectories = tuple(t if t.player else _without_gains(t) for t in episode.trajectories)
    traceback = unresolved(error.traceback)
    return replace(episode, score=0.0, traceback=traceback, trajectories=trajectories)


def error_of(episode: Episode) -> str:
    """The episode's error, and below it any traceback."""
    error = episode.error or episode.termination
    return error if episode.traceback in ("", error) else f"{error}\n{episode.traceback}".strip()


@dataclass
class BugDetector:
    """Detects a reward function or an agent that raises an exception in every episode."""

    _reward: Episode | None = None  # the first episode in which it raised, like the next
    _agent: Episode | None = None
    _reward_works: bool = False
    _agent_works: bool = False

    def add(self, episode: Episode) -> None:
        if episode.faulted:
            return
        if episode.traceback and episode.termination == "unreadable":
            self._reward = self._reward or episode
        elif episode.termination in ("done", "unreadable"):
            self._reward_works = True
        if episode.traceback and episode.termination == "error" and not episode.turns:
            self._agent = self._agent or episode
        else:
            self._agent_works = True

    def check(self) -> None:
        """Raise with the first traceback, if all the episodes so far point to a bug."""
        if self._reward and not self._reward_works:
            raise RewardBug(f"no answer could be judged: {error_of(self._reward)}")
        if self._agent and not self._agent_works:
            raise EnvHubError(
                f"every episode failed before its first turn: {error_of(self._agent)}"
            )


def _without_gains(trajectory: Trajectory) -> Trajectory:
    """The trajectory without positive rewards. Costs stay, or failing would escape them."""
    turns = tuple(replace(turn, reward=min(turn.reward, 0.0)) for turn in trajectory.turns)
    if trajectory.score is None:
        return replace(trajectory, turns=turns)
    return replace(trajectory, turns=turns, score=0.0, success=False)
