"""The rollout engine: runs any workflow on many tasks at once, and contains its errors."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Container, Sequence
from dataclasses import dataclass, replace
from typing import Any

from envhub.agents.records.episodes import Episode, Group, Task
from envhub.agents.runtime import deadline
from envhub.agents.runtime.episode_context import current_episode, tracked
from envhub.agents.runtime.failures import ended_by
from envhub.agents.sampling.event_loops import run_to_end, together
from envhub.agents.sampling.seeds import derive_seed
from envhub.blame import blame
from envhub.errors import EnvHubError, Failure, Fault, OutOfTime, check_count, check_range

Workflow = Callable[[Task, int], Awaitable[Episode]]
"""Plays one episode of a task. The seed is the root of all its players' randomness."""


def episode_seed(seed: int, place: int, number: int) -> int:
    """The seed of the episode with this number in the group of the task at `place`."""
    return derive_seed(seed, place, number)


@dataclass(frozen=True, kw_only=True)
class RolloutEngine:
    """Episodes run independently: none waits for another, and an error ends only its own.

    Args:
        concurrency: How many episodes may be under way at once.
        timeout: Seconds after which an episode has failed.
        retries: How often a faulted episode starts again before it is recorded as such.
    """

    concurrency: int = 256
    timeout: float | None = None
    retries: int = 2

    def __post_init__(self) -> None:
        check_count("concurrency", self.concurrency)
        check_count("retries", self.retries, 0)
        if self.timeout is not None:
            check_range("timeout", self.timeout, 1e-3)

    def run(
        self,
        workflow: Workflow,
        tasks: Sequence[Task],
        *,
        group_size: int = 1,
        seed: int = 0,
        numbers: Sequence[int] | None = None,
        on_episode: Callable[[Episode], object] | None = None,
    ) -> list[Group]:
        """`run_async`, for callers that are not coroutines. It also works in a notebook."""
        return run_to_end(
            self.run_async(
                workflow,
                tasks,
                group_size=group_size,
                seed=seed,
                numbers=numbers,
                on_episode=on_episode,
            )
        )

    async def run_async(
        self,
        workflow: Workflow,
        tasks: Sequence[Task],
        *,
        group_size: int = 1,
        seed: int = 0,
        numbers: Sequence[int] | None = None,
        on_episode: Callable[[Episode], object] | None = None,
    ) -> list[Group]:
        """A group of `group_size` episodes per task, in the order of `tasks`.

        Where `tasks` is one share of a longer list, `numbers` gives their places in it, on which
        their seeds depend. `on_episode` sees each episode as it ends. An `EnvHubError` that is no
        `Fault` or `Failure`, such as a missing model, would recur in every episode, and stops all.
        """
        results = dict[tuple[int, int], Sequence[Episode]]()

        def keep(index: int, first: int, episodes: Sequence[Episode]) -> None:
            results[index, first] = episodes
            if on_episode:
                for episode in episodes:
                    on_episode(episode)

        await self._play_all(workflow, tasks, group_size, seed, numbers, (), keep)
        groups: list[list[Episode]] = [[] for _ in tasks]
        for index, first in sorted(results):
            groups[index] += results[index, first]
        return [Group(task, tuple(own)) for task, own in zip(tasks, groups, strict=True)]

    async def stream(
        self,
        workflow: Workflow,
        tasks: Sequence[Task],
        on_episode: Callable[[Episode], object],
        *,
        group_size: int = 1,
        seed: int = 0,
        skip: Container[int] = (),
    ) -> None:
        """Play the episodes of `run_async`, except those whose seeds are in `skip`.

        None is kept, so memory does not grow with their number.
        """

        def pass_on(index: int, first: int, episodes: Sequence[Episode]) -> None:
            for episode in episodes:
                on_episode(episode)

        await self._play_all(workflow, tasks, group_size, seed, None, skip, pass_on)

    async def _play_all(
        self,
        workflow: Workflow,
        tasks: Sequence[Task],
        group_size: int,
        seed: int,
        numbers: Sequence[int] | None,
        skip: Container[int],
        take: Callable[[int, int, Sequence[Episode]], None],
    ) -> None:
        """`take` is given a task's index, a place in its group, and the episodes from there on."""
        check_count("group_size", group_size)
        places = range(len(tasks)) if numbers is None else numbers
        at_once = group_size if getattr(workflow, "plays_groups", False) else 1
        jobs = [*itertools.product(range(len(tasks)), range(0, group_size, at_once))]
        waiting = iter(jobs)
        settings = _settings_by_env(workflow, tasks)

        async def play(index: int, first: int, seeds: list[int]) -> None:
            task = tasks[index]
            episodes = await self._play(workflow, task, seeds)
            take(index, first, [replace(e, settings=settings[task.env]) for e in episodes])

        async def work() -> None:
            for index, first in waiting:
                seeds = [episode_seed(seed, places[index], first + k) for k in range(at_once)]
                if not any(own in skip for own in seeds):
                    await play(index, first, seeds)
                await asyncio.sleep(0)  # a scripted player never yields, and Ctrl-C must get in

        await together(work() for _ in range(min(self.concurrency, len(jobs))))

    async def _play(self, workflow: Workflow, task: Task, seeds: list[int]) -> Sequence[Episode]:
        with tracked() as attempts:
            episodes = await self._attempt(workflow, task, seeds)
            for _ in range(self.retries):
                if not all(episode.faulted for episode in episodes):
                    break
                attempts.start_again()
                episodes = await self._attempt(workflow, task, seeds)
        return episodes

    async def _attempt(self, workflow: Any, task: Task, seeds: list[int]) -> Sequence[Episode]:
        limit = asyncio.timeout(self.timeout)
        try:
            async with deadline.enforced(limit):
                if getattr(workflow, "plays_groups", False):
                    return [*await workflow.play_group(task, seeds)]
                return [await workflow(task, seeds[0])]
        except (Failure, Fault) as error:
            cause: EnvHubError = error
        except EnvHubError:
            raise
        except Exception as error:
            cause = blame("the agent", error)
        if limit.expired():
            cause = OutOfTime(f"the episode took over {self.timeout:g} s")
        so_far = current_episode().so_far
        if so_far and len(seeds) == 1:
            return [ended_by(cause, replace(so_far(), task=task, seed=seeds[0]))]
        return [ended_by(cause, Episode(task=task, seed=s, termination="fault")) for s in seeds]


def _settings_by_env(workflow: Workflow, tasks: Sequence[Task]) -> dict[str, str]:
    """What its episodes record of how they were played. A plain function can't say."""
    settings_for = getattr(workflow, "settings_for", None)
    return {env: settings_for(env) if settings_for else "" for env in {task.env for task in tasks}}
