"""Storing episodes as they end, so that an interruption loses none."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from envhub.agents.records.episodes import Episode, Task
from envhub.agents.scoring.rejection import RejectionFilter
from envhub.agents.storage.store import EpisodeStore
from envhub.io.sqlite import SIDE_FILES


class Collection(NamedTuple):
    """Where new episodes go, and which episodes are done already.

    Attributes:
        add: Takes each new episode.
        earlier: The job's episodes that were played before.
        settled: The seeds of episodes that need not be played, since their task's best are stored.
    """

    add: Callable[[Episode], None]
    earlier: Iterable[Episode] = ()
    settled: Set[int] = frozenset()


@contextmanager
def collecting(path: Path, phase: str, rejection: RejectionFilter) -> Iterator[Collection]:
    """Store each episode that the filter keeps, as soon as that is known."""
    with EpisodeStore(path, create=True) as store:

        def add(episode: Episode) -> None:
            if kept := rejection.add(episode):
                store.add(kept, phase=phase)

        try:
            yield Collection(add)
        finally:
            store.add(rejection.rest(), phase=phase)


@contextmanager
def resuming(
    path: Path, phase: str, rejection: RejectionFilter, job: str, tasks: Mapping[int, Task]
) -> Iterator[Collection]:
    """Like `collecting`, for a job that may have begun. `tasks` has each episode's task by seed.

    If the filter can reject episodes, all wait in a second file until the last has ended. So a
    rejected episode is not played again, and a task's best are chosen from its whole group.
    """

    def finished(store: EpisodeStore) -> Iterator[Episode]:
        episodes = store.episodes(phase=phase)
        return (e for e in episodes if e.job == job and not e.faulted)

    def add(store: EpisodeStore, episode: Episode) -> None:
        store.add([episode], phase=phase)

    if rejection.min_score is None and rejection.keep is None:
        with EpisodeStore(path, create=True) as store:
            yield Collection(partial(add, store), finished(store))
            rejection.kept = sum(1 for _ in finished(store))
        return
    waiting = path.with_name(f"{path.name}.played")
    with EpisodeStore(path, create=True) as store, EpisodeStore(waiting, create=True) as played:
        stored = {episode.seed: episode.task for episode in finished(store)}
        chosen = set(stored.values()) if rejection.keep else set()
        settled = {seed for seed, task in tasks.items() if seed in stored or task in chosen}

        def unsettled() -> Iterator[Episode]:
            return (episode for episode in finished(played) if episode.seed not in settled)

        earlier = itertools.chain(finished(store), unsettled())
        yield Collection(partial(add, played), earlier, settled)
        for kept in filter(None, rejection.sift(unsettled())):
            store.add(kept, phase=phase)
        rejection.kept += len(stored)
    for ending in ("", *SIDE_FILES):
        Path(f"{waiting}{ending}").unlink(missing_ok=True)
