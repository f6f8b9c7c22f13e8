"""A group's episodes as a tree. They share a branch while their states and actions are equal."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from envhub.agents import Episode, Turn
from envhub.agents.records.codec import Json
from envhub.agents.storage.store import StoreEntry
from envhub.integrations.viewer.turns import in_order, label_of, speaker_of

_OUTCOME = ("success", "score", "termination")


class _TreeStep(NamedTuple):
    number: int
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
        _, speaker, turn = self.steps[depth]
        return speaker, turn.anchor, turn.action


def tree_of(entries: Sequence[StoreEntry]) -> Json:
    """The root branch, with its `steps`, the episodes that `end` there, and its `branches`.

    A branch is `decisive` if those that leave it differ in their mean score or their success.
    """
    return _branch([_Path(entry.id, entry.episode, _steps(entry.episode)) for entry in entries], 0)


def _steps(episode: Episode) -> list[_TreeStep]:
    return [
        _TreeStep(number, speaker_of(episode, trajectory), turn)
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
    results = {_result(fork) for fork in forks.values()} - {None}
    ended = forks.pop(None, [])
    best_first = sorted(forks.values(), key=lambda fork: _result(fork) or (-1, -1), reverse=True)
    result = _result(paths)
    return {
        "steps": [_step([path.steps[depth] for path in paths]) for depth in range(start, end)],
        "episodes": [path.id for path in paths],
        "successes": sum(path.episode.success for path in paths),
        "score": result[1] if result else None,
        "decisive": len(results) > 1,
        "end": [{"id": p.id} | {key: getattr(p.episode, key) for key in _OUTCOME} for p in ended],
        "branches": [_branch(fork, end) for fork in best_first],
    }


def _result(paths: Sequence[_Path]) -> tuple[float, float] | None:
    """The mean success and score. Faults are left out, since they say nothing about a choice."""
    scored = [path.episode for path in paths if path.episode.score is not None]
    if not scored:
        return None
    return fmean(e.success for e in scored), round(fmean(e.score or 0 for e in scored), 9)


def _step(steps: Sequence[_TreeStep]) -> Json:
    number, speaker, turn = steps[0]
    advantages = [step.turn.advantage for step in steps if step.turn.advantage is not None]
    facts = {"number": number, "speaker": speaker, "label": label_of(turn), "valid": turn.valid}
    return facts | {"advantage": fmean(advantages) if advantages else None}
