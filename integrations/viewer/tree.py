"""A group's episodes as a tree. They share a branch while their states and actions are equal."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from envhub.agents import Episode, Turn
from envhub.agents.records.codec import Json
from envhub.agents.storage.store import StoreEntry
from envhub.integrations.viewer.results import result_of
from envhub.integrations.viewer.turns import in_order, label_of, speaker_of


class _TreeStep(NamedTuple):
    number: int
    agent: str
    speaker: str
    turn: Turn


class _Path(NamedTuple):
    id: int
    episode: Episode
    steps: Sequence[_TreeStep]

    def key(self, depth: int) -> tuple[str, ...] | None:
        """What the episode did at this depth, or None if it had ended."""
        if depth >= len(self.steps):
            return None
        step = self.steps[depth]
        return step.speaker, step.turn.anchor, step.turn.action


def tree_of(entries: Sequence[StoreEntry]) -> Json:
    """The root branch, with its `steps`, the episodes that `end` there, and its `branches`.

    A branch is `decisive` if those that leave it differ in their mean score or their success. In
    self-play these are those of the agent that chose, and `tally` counts each result.
    """
    return _branch([_Path(entry.id, entry.episode, _steps(entry.episode)) for entry in entries], 0)


def _steps(episode: Episode) -> list[_TreeStep]:
    return [
        _TreeStep(number, trajectory.agent, speaker_of(episode, trajectory), turn)
        for number, (trajectory, turn) in enumerate(in_order(episode), 1)
        if not turn.aside
    ]


def _branch(paths: Sequence[_Path], start: int) -> Json:
    end = start
    while paths[0].key(end) and len({path.key(end) for path in paths}) == 1:
        end += 1
    forks: dict[object, list[_Path]] = {}
    for path in paths:
        forks.setdefault(path.key(end), []).append(path)
    mover = next((path.steps[end].agent for path in paths if path.key(end)), None)
    means = {key: _means(fork, mover) for key, fork in forks.items()}
    ended = forks.pop(None, [])
    best_first = sorted(forks, key=lambda key: means[key] or (-1, -1), reverse=True)
    mean = _means(paths)
    return {
        "steps": [_step([path.steps[depth] for path in paths]) for depth in range(start, end)],
        "episodes": [path.id for path in paths],
        "successes": sum(path.episode.success for path in paths),
        "faults": sum(path.episode.faulted for path in paths),
        "tally": _tally(paths),
        "score": mean[1] if mean else None,
        "decisive": len({*means.values()} - {None}) > 1,
        "end": [_end(path) for path in ended],
        "branches": [_branch(forks[key], end) for key in best_first],
    }


def _means(paths: Sequence[_Path], mover: str | None = None) -> tuple[float, float] | None:
    """The mean success and score. Faults are left out, since they say nothing about a choice."""
    scored = [
        next((t for t in e.own if t.agent == mover and t.score is not None), e)
        for e in (path.episode for path in paths)
        if e.score is not None
    ]
    if not scored:
        return None
    return fmean(bool(s.success) for s in scored), round(fmean(s.score or 0 for s in scored), 9)


def _tally(paths: Sequence[_Path]) -> list[Json]:
    """How often each result came about, if the policy played against itself."""
    counts = Counter(result_of(path.episode) for path in paths)
    if not any(result.is_self_play for result in counts):
        return []
    return [result._asdict() | {"count": count} for result, count in counts.most_common()]


def _end(path: _Path) -> Json:
    return {"id": path.id, "score": path.episode.score} | result_of(path.episode)._asdict()


def _step(steps: Sequence[_TreeStep]) -> Json:
    number, _, speaker, turn = steps[0]
    advantages = [step.turn.advantage for step in steps if step.turn.advantage is not None]
    facts = {"number": number, "speaker": speaker, "label": label_of(turn), "valid": turn.valid}
    return facts | {"advantage": fmean(advantages) if advantages else None}
