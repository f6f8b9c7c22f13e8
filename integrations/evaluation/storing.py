"""Storing episodes as they end, so that an interruption loses none."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from envhub.agents import Episode, EpisodeStore
from envhub.agents.runtime.engine import episode_seed
from envhub.agents.scoring.rejection import RejectionFilter
from envhub.integrations.evaluation.reports.results import EvaluationPlan
from envhub.io.sqlite import SIDE_FILES


class Collection(NamedTuple):
    """Where new episodes go, and which episodes are done already.

    Attributes:
        add: Takes each new episode.
        earlier: The job's episodes that were played before.
        settled: The seeds of episodes that need not be played, since their task's best are stored.
    """

    add: Callable[[Episode], object]
    earlier: Iterable[Episode] = ()
    settled: Set[int] = frozenset()


@contextmanager
def collecting(path: str | None, phase: str, rejection: RejectionFilter) -> Iterator[Collection]:
    """Store each episode that the filter keeps, as soon as that is known. No path stores none."""
    if path is None:
        yield Collection(lambda episode: None)
        return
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
    path: str, rejection: RejectionFilter, job: str, plan: EvaluationPlan
) -> Iterator[Collection]:
    """Like `collecting`, for a job of the `rollout` phase that may have begun.

    If the filter can reject episodes, all wait in a second file until the last has ended. So a
    rejected episode is not played again, and a task's best are chosen from its whole group.
    """

    def finished(store: EpisodeStore) -> Iterator[Episode]:
        return (e for e in store.episodes(phase="rollout") if e.job == job and not e.faulted)

    def adding_to(store: EpisodeStore) -> Callable[[Episode], object]:
        return lambda episode: store.add([episode], phase="rollout")

    if rejection.min_score is None and rejection.keep is None:
        with EpisodeStore(path, create=True) as store:
            yield Collection(adding_to(store), finished(store))
            rejection.kept = sum(1 for _ in finished(store))
        return
    waiting = f"{Path(path).expanduser()}.played"
    with EpisodeStore(path, create=True) as store, EpisodeStore(waiting, create=True) as played:
        stored = {episode.seed: episode.task for episode in finished(store)}
        chosen = set(stored.values()) if rejection.keep else set()
        tasks = {
            episode_seed(plan.seed, position, number): task
            for position, task in enumerate(plan.tasks)
            for number in range(plan.group_size)
        }
        settled = {seed for seed, task in tasks.items() if seed in stored or task in chosen}

        def unsettled() -> Iterator[Episode]:
            return (episode for episode in finished(played) if episode.seed not in settled)

        earlier = itertools.chain(finished(store), unsettled())
        yield Collection(adding_to(played), earlier, settled)
        for kept in filter(None, rejection.sift(unsettled())):
            store.add(kept, phase="rollout")
        rejection.kept += len(stored)
    for ending in ("", *SIDE_FILES):
        Path(waiting + ending).unlink(missing_ok=True)
