"""The rollout engine: runs any workflow on many tasks at once, and contains its errors."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Container, Sequence
from dataclasses import dataclass, replace
from typing import Any

from envhub.agents.records.episodes import Episode, Group, Task
from envhub.agents.runtime.episode_context import current_episode, tracked
from envhub.agents.runtime.failures import ended_by
from envhub.agents.sampling.event_loops import run_to_end, together
from envhub.agents.sampling.seeds import derive_seed
from envhub.errors import EnvHubError, Failure, Fault, OutOfTime, blame
from envhub.validation import NonNegativeInt, PositiveFloat, PositiveInt, check, validated

Workflow = Callable[[Task, int], Awaitable[Episode]]
"""Plays one episode of a task. The seed is the root of all its players' randomness."""


def episode_seed(seed: int, place: int, number: int) -> int:
    """The seed of the episode with this number in the group of the task at `place`."""
    return derive_seed(seed, place, number)


@dataclass(frozen=True, kw_only=True)
@validated
class RolloutEngine:
    """Runs a workflow on many tasks at once, with retries and timeouts.

    No episode waits for another, and an error ends only its own episode. The exception is an
    `EnvHubError` that is neither a `Fault` nor a `Failure`, such as a missing model. That would
    recur in every episode, so it stops the run.

    Attributes:
        concurrency: How many episodes may run at once.
        timeout: Seconds after which an episode has failed.
        retries: How many times an episode starts again after a fault.
    """

    concurrency: PositiveInt = 256
    timeout: PositiveFloat | None = None
    retries: NonNegativeInt = 2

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
        """Play every task, and return a group for each, in order. It also works in a notebook.

        Args:
            workflow: Plays one episode.
            tasks: The tasks, as an `EnvPool` gives them.
            group_size: How many episodes to play of each task.
            seed: The root of all the episodes' seeds.
            numbers: If `tasks` is a share of a longer list, their positions in it. Seeds depend on
                these.
            on_episode: Called with each episode as it ends.
        """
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
        """`run`, as a coroutine."""
        results = dict[tuple[int, int], Episode]()

        def keep(position: tuple[int, int], episode: Episode) -> None:
            results[position] = episode
            if on_episode:
                on_episode(episode)

        await self._play_all(workflow, tasks, group_size, seed, numbers, (), keep)
        groups: list[list[Episode]] = [[] for _ in tasks]
        for index, number in sorted(results):
            groups[index].append(results[index, number])
        return [Group(task, tuple(episodes)) for task, episodes in zip(tasks, groups, strict=True)]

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
        """Pass each episode to `on_episode` as it ends, and keep none in memory.

        It plays the episodes that `run` would play, except those whose seeds are in `skip`.
        """
        await self._play_all(
            workflow, tasks, group_size, seed, None, skip, lambda _, episode: on_episode(episode)
        )

    async def _play_all(
        self,
        workflow: Workflow,
        tasks: Sequence[Task],
        group_size: int,
        seed: int,
        numbers: Sequence[int] | None,
        skip: Container[int],
        on_played: Callable[[tuple[int, int], Episode], object],
    ) -> None:
        """Call `on_played` with (task index, number in the group) and each episode as it ends."""
        check("group_size", group_size, PositiveInt)
        places = range(len(tasks)) if numbers is None else numbers
        per_job = group_size if getattr(workflow, "plays_groups", False) else 1
        jobs = list(itertools.product(range(len(tasks)), range(0, group_size, per_job)))
        waiting = iter(jobs)
        settings = {env: _settings_of(workflow, env) for env in {task.env for task in tasks}}

        async def play(index: int, first: int, seeds: list[int]) -> None:
            task = tasks[index]
            for number, episode in enumerate(await self._play(workflow, task, seeds), first):
                on_played((index, number), replace(episode, settings=settings[task.env]))

        async def work() -> None:
            for index, first in waiting:
                seeds = [episode_seed(seed, places[index], first + k) for k in range(per_job)]
                if not any(each in skip for each in seeds):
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
        context = current_episode()
        context.deadline = asyncio.timeout(self.timeout)
        try:
            async with context.deadline:
                if getattr(workflow, "plays_groups", False):
                    return [*await workflow.play_group(task, seeds)]
                return [await workflow(task, seeds[0])]
        except (Failure, Fault) as error:
            cause: EnvHubError = error
        except EnvHubError:
            raise
        except Exception as error:
            cause = blame("the agent", error)
        if context.deadline.expired():
            cause = OutOfTime(f"the episode took over {self.timeout:g} s")
        if context.so_far and len(seeds) == 1:
            return [ended_by(cause, replace(context.so_far(), task=task, seed=seeds[0]))]
        return [ended_by(cause, Episode(task=task, seed=s, termination="fault")) for s in seeds]


def _settings_of(workflow: Any, env: str) -> str:
    """The `settings` that the workflow's episodes in `env` record. A plain function has none."""
    if hasattr(workflow, "settings_for"):  # it plays several environments
        return str(workflow.settings_for(env))
    return workflow.play_settings() if hasattr(workflow, "play_settings") else ""
