"""A group's episodes as a tree: they share a branch as long as they act alike in like states."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from envhub.agents import Episode, Turn
from envhub.agents.records.codec import Json
from envhub.agents.storage.store import StoreEntry
from envhub.integrations.viewer.turns import in_order, label_of, speaker_of


class _TreeStep(NamedTuple):
    number: int
    speaker: str
    turn: Turn


class _Path(NamedTuple):
    id: int
    episode: Episode
    steps: Sequence[_TreeStep]

    def key(self, depth: int) -> tuple[str, ...] | None:
        """None once it has ended."""
        if depth >= len(self.steps):
            return None
        _, speaker, turn = self.steps[depth]
        return speaker, turn.anchor, turn.action


def tree_of(entries: Sequence[StoreEntry]) -> Json:
    """The root branch. Each has its `steps`, the episodes that `end` there, and its `branches`.

    A branch is `decisive` if those that leave it differ in their mean score or their success.
    """
    return _branch([_Path(entry.id, entry.episode, _steps(entry.episode)) for entry in entries], 0)


def _steps(episode: Episode) -> list[_TreeStep]:
    numbered = enumerate(in_order(episode), 1)
    return [
        _TreeStep(n, speaker_of(episode, own), turn)
        for n, (own, turn) in numbered
        if not turn.aside
    ]


def _branch(paths: Sequence[_Path], start: int) -> Json:
    end = start
    while len(keys := {path.key(end) for path in paths}) == 1 and None not in keys:
        end += 1
    ways: dict[object, list[_Path]] = {}
    for path in paths:
        ways.setdefault(path.key(end), []).append(path)
    results = {_result(way) for way in ways.values()} - {None}
    ended = ways.pop(None, [])
    best_first = sorted(ways.values(), key=lambda way: _result(way) or (-1, -1), reverse=True)
    result = _result(paths)
    return {
        "steps": [_step([path.steps[depth] for path in paths]) for depth in range(start, end)],
        "episodes": [path.id for path in paths],
        "successes": sum(path.episode.success for path in paths),
        "score": result and result[1],
        "decisive": len(results) > 1,
        "end": [_ending(path) for path in ended],
        "branches": [_branch(way, end) for way in best_first],
    }


def _result(paths: Sequence[_Path]) -> tuple[float, float] | None:
    """Mean success and score. A fault says nothing about a choice."""
    scored = [path.episode for path in paths if path.episode.score is not None]
    if not scored:
        return None
    return fmean(e.success for e in scored), round(fmean(e.score or 0 for e in scored), 9)


def _step(steps: Sequence[_TreeStep]) -> Json:
    number, speaker, turn = steps[0]
    advantages = [step.turn.advantage for step in steps if step.turn.advantage is not None]
    facts = {"number": number, "speaker": speaker, "label": label_of(turn), "valid": turn.valid}
    return facts | {"advantage": fmean(advantages) if advantages else None}


def _ending(path: _Path) -> Json:
    names = "success", "score", "termination"
    return {"id": path.id} | {name: getattr(path.episode, name) for name in names}
