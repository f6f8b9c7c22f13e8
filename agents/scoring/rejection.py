"""Rejection sampling: keeping only the best of each task's episodes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from envhub.agents.records.episodes import Episode, Task


@dataclass
class RejectionFilter:
    """Takes episodes as they end, and returns those to keep as soon as that is known.

    Attributes:
        min_score: Reject lower scores. With it or `keep`, failed and faulted episodes are rejected.
        keep: Of each task's `group_size` episodes, at most this many: the best, then the shortest.
        kept: How many episodes it has returned.
    """

    group_size: int
    min_score: float | None = None
    keep: int | None = None
    kept: int = field(default=0, init=False)
    _waiting: dict[Task, list[Episode]] = field(default_factory=lambda: defaultdict(list))

    def add(self, episode: Episode) -> list[Episode]:
        """Take one episode, and return those that are now known to be kept."""
        if self.keep is None:
            return self._best([episode])
        self._waiting[episode.task].append(episode)
        is_whole = len(self._waiting[episode.task]) == self.group_size
        return self._best(self._waiting.pop(episode.task)) if is_whole else []

    def sift(self, episodes: Iterable[Episode]) -> Iterator[list[Episode]]:
        """Filter all of `episodes`. The best episodes of one task are yielded together."""
        yield from map(self.add, episodes)
        yield self.rest()

    def rest(self) -> list[Episode]:
        """The episodes to keep from incomplete groups, as after an interruption or a search."""
        return [e for task in [*self._waiting] for e in self._best(self._waiting.pop(task))]

    def _best(self, episodes: list[Episode]) -> list[Episode]:
        if self.min_score is not None or self.keep:
            low = self.min_score or 0
            episodes = [
                e for e in episodes if e.score is not None and e.score >= low and not e.failed
            ]
        best = sorted(episodes, key=lambda e: (-(e.score or 0), len(e.turns), e.seed))[: self.keep]
        self.kept += len(best)
        return best
