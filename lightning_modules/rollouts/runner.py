"""Playing for a training run: each rank plays some of the groups, and keeps them."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

from envhub.agents import EnvWorkflow, Episode, Group, RolloutEngine, Task, Workflow
from envhub.agents.sampling.seeds import derive_seed
from envhub.integrations.ranks import Ranks
from envhub.integrations.transformers.sampling.policy_sampler import PolicySampler
from envhub.lightning_modules.checkpointing.interrupts import Interrupts
from envhub.lightning_modules.data.task_order import TaskFeed
from envhub.lightning_modules.data.tasks import TaskBatch
from envhub.lightning_modules.rollouts.setup import RolloutSetup

_SECONDS_TO_STOP = 30

Finish = Callable[[], list[Group]]
"""Waits for groups that have been started. All ranks call it together."""


@dataclass
class RolloutRunner:
    """Plays groups of episodes with a sampler. A rank plays and gets the tasks `[index::count]`.

    With `overlap`, that many rounds are played ahead, and all playing moves to a background thread.
    """

    sampler: PolicySampler
    engine: RolloutEngine
    ranks: Ranks
    interrupts: Interrupts
    overlap: int

    def __post_init__(self) -> None:
        self._rounds = deque[Finish]()
        self._background = _Background() if self.overlap else None

    def play(self, setup: RolloutSetup, tasks: TaskBatch, seed: int) -> list[Group]:
        return self._start_batch(setup, tasks, seed)()

    def run(self, workflow: Workflow, tasks: Sequence[Task], seed: int) -> list[Group]:
        """One episode of each task."""
        return self._start(workflow, tasks, 1, seed)()

    def next_round(
        self, setup: RolloutSetup, feed: TaskFeed, later: float, names: Sequence[str], seed: int
    ) -> list[Group]:
        """The groups of one draw from the feed. The run has `later` iterations after this one.

        A round that starts now is trained on within `overlap` iterations, which bounds its lag.
        """
        pools = {name: stream.envs for name, stream in feed.streams.items()}
        envs = list(pools) if self.overlap else names
        while len(self._rounds) <= min(self.overlap, later):
            round_seed = derive_seed(seed, "ahead", len(self._rounds)) if self._rounds else seed
            tasks = [task for name in envs for task in feed.draw(name, round_seed)]
            batch = TaskBatch(pools, tasks, feed.group_size)
            self._rounds.append(self._start_batch(setup, batch, round_seed))
        return self._rounds.popleft()()

    def close(self) -> None:
        if self._background:
            self._background.stop()
        self.sampler.close()

    def _start_batch(self, setup: RolloutSetup, tasks: TaskBatch, seed: int) -> Finish:
        workflows = setup.workflows(tasks.envs, self.sampler)
        return self._start(_ByEnvironment(workflows), tasks.tasks, tasks.group_size, seed)

    def _start(self, workflow: Workflow, tasks: Sequence[Task], size: int, seed: int) -> Finish:
        numbers = range(self.ranks.index, len(tasks), self.ranks.count)
        share = [tasks[number] for number in numbers]
        work = partial(
            self.engine.run_async, workflow, share, group_size=size, seed=seed, numbers=numbers
        )
        started = self._background.submit(work()) if self._background else None

        def wait() -> list[Group]:
            if not started:
                return self.interrupts.run(work)
            with self.interrupts.allowed():
                return started.result()

        def finish() -> list[Group]:
            with self.interrupts.from_other_ranks():
                return self.ranks.together(wait)

        return finish


class _ByEnvironment:
    """Hands each task to its own environment's workflow."""

    def __init__(self, workflows: Mapping[str, EnvWorkflow]) -> None:
        self._workflows = workflows
        self.plays_groups = any(workflow.plays_groups for workflow in workflows.values())

    def settings_for(self, env: str) -> str:
        return self._workflows[env].play_settings()

    async def __call__(self, task: Task, seed: int) -> Episode:
        return await self._workflows[task.env](task, seed)

    async def play_group(self, task: Task, seeds: Sequence[int]) -> Sequence[Episode]:
        return await self._workflows[task.env].play_group(task, seeds)


class _Background:
    """An event loop in a thread of its own."""

    def __init__(self) -> None:
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._stopped = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name="rollouts", daemon=True)
        self._thread.start()

    def submit(self, work: Coroutine[Any, Any, list[Group]]) -> Future[list[Group]]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._stopped.set)
        self._thread.join(_SECONDS_TO_STOP)

    def _serve(self) -> None:
        with self._runner:  # which cancels what is still under way
            self._runner.run(self._stopped.wait())
