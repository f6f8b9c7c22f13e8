"""The order in which training draws its tasks, and how far it has got."""

import math
import random
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from statistics import fmean
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from envhub.agents import EnvPool, Group, Task
from envhub.agents.runtime.task_weights import draw_by_weight
from envhub.agents.sampling.seeds import derive_seed
from envhub.errors import ConfigError
from envhub.lightning_modules.data.curriculum import Curriculum


@dataclass
class TaskStream:
    """One environment's training tasks: in a new order on each pass, or drawn by their weights.

    Attributes:
        groups: How many tasks it gives at each draw.
        indices: Which of the pool's tasks are trained on.
        digest: A digest of its settings. Its saved position and successes hold only for these.
        drawn: How many tasks have been taken in order.
        rates: The success rates that a curriculum has seen, by index.
    """

    envs: EnvPool
    groups: int
    indices: Sequence[int]
    digest: str
    drawn: int = 0
    rates: dict[int, float] = field(default_factory=dict)

    def at(self, position: int, seed: int) -> tuple[int, int]:
        """The index of the task at a position in the order, and the seed of its start state."""
        if self.envs.task_weights is not None:
            draw_seed = derive_seed(seed, "draw", position)
            return self.indices[draw_by_weight(self._total_weights, draw_seed)], draw_seed
        epoch, place = divmod(position, len(self.indices))
        epoch_seed = derive_seed(seed, "tasks", epoch)
        return self.indices[permutation(len(self.indices), epoch_seed)[place]], epoch_seed

    @cached_property
    def _total_weights(self) -> NDArray[np.float64]:
        assert self.envs.task_weights is not None
        totals: NDArray[np.float64] = self.envs.task_weights[np.asarray(self.indices)].cumsum()
        if not totals[-1]:
            raise ConfigError(f"all train_tasks of {self.envs.name} have the weight 0: take more")
        return totals


class TaskFeed:
    """The training loader. It yields itself, so an iteration draws its tasks when it starts.

    Draws count only once they are committed, so an iteration that is stopped leaves no trace.
    Several draws may be uncommitted at once.

    Attributes:
        seed: The seed of the order. A position means nothing without it, so it is saved too.
    """

    def __init__(
        self,
        streams: Mapping[str, TaskStream],
        group_size: int,
        curriculum: Curriculum | None,
        seed: int,
    ) -> None:
        self.streams = streams
        self.group_size = group_size
        self._curriculum = curriculum
        self.seed = seed
        # Each task that is drawn but not committed: its index, and whether it came in order.
        self._pending = {name: deque[tuple[int, bool]]() for name in streams}

    def __len__(self) -> int:
        """The iterations in an epoch: one pass over the tasks, without revisits or resampling."""
        return max(math.ceil(len(s.indices) / s.groups) for s in self.streams.values())

    def __iter__(self) -> Iterator[Self]:
        return iter([self] * len(self))

    def draw(self, name: str, seed: int) -> list[Task]:
        """One environment's share of an iteration."""
        stream = self.streams[name]
        pending = self._pending[name]
        tasks = []
        if self._curriculum:
            rng = random.Random(derive_seed(seed, name))
            for index in self._curriculum.choose(stream.rates, stream.groups, rng):
                pending.append((index, False))
                tasks.append(stream.envs.task(index, seed))
        start = stream.drawn + sum(in_order for _, in_order in pending)
        for position in range(start, start + stream.groups - len(tasks)):
            index, start_seed = stream.at(position, self.seed)
            pending.append((index, True))
            tasks.append(stream.envs.task(index, start_seed))
        return tasks

    def commit(self, played: Sequence[Group]) -> None:
        """Count the oldest draws, given the groups that came of them, in order."""
        for group in played:
            stream = self.streams[group.task.env]
            index, in_order = self._pending[group.task.env].popleft()
            if in_order:
                stream.drawn += 1
            successes = [episode.success for episode in group.episodes if not episode.faulted]
            if self._curriculum and successes:
                self._curriculum.observe(stream.rates, index, fmean(successes))

    def position(self) -> dict[str, Any]:
        """The state for a checkpoint."""
        streams = self.streams.values()
        places = {s.digest: {"drawn": s.drawn, "rates": dict(s.rates)} for s in streams}
        return {"seed": self.seed, **places}

    def go_to(self, state: Mapping[str, Any]) -> None:
        """Restore a `position`. An environment whose settings have changed starts afresh."""
        self.seed = state.get("seed", self.seed)
        for stream in self.streams.values():
            if saved := state.get(stream.digest):
                stream.drawn = saved["drawn"]
                stream.rates = dict(saved["rates"])


@lru_cache(maxsize=16)
def permutation(size: int, seed: int) -> NDArray[np.int64]:
    return np.random.default_rng(seed).permutation(size)
