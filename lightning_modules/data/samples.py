"""The data modules of SFT and DPO: which episodes of a data set make up each batch."""

import logging
import random
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from lightning.pytorch import LightningDataModule

from envhub.agents.records.codec import Json
from envhub.agents.sampling.seeds import derive_seed
from envhub.errors import ConfigError, DataError, check_count, check_range
from envhub.integrations.datasets.samples import Demonstration, Sample, SampleFile
from envhub.integrations.datasets.writers.outputs import validation_file
from envhub.lightning_modules.checkpointing.resume import check_structure
from envhub.lightning_modules.data.task_order import permutation
from envhub.lightning_modules.data.tasks import TaskBatch, TaskDataModule
from envhub.lightning_modules.seeding import first_ranks_seed

_log = logging.getLogger(__name__)

Example = Sequence[Sequence[Sample]]
"""The samples of one episode, or of a chosen and a rejected one."""

Pick = tuple[Demonstration, ...]


@dataclass(frozen=True)
class _Picks:
    """A loader that yields itself, so that samples are read only when they are needed."""

    file: SampleFile
    picks: Sequence[Pick]
    size: int

    def _read(self, picks: Sequence[Pick]) -> list[Example]:
        return [[*map(self.file.read, pick)] for pick in picks]

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Self]:
        return iter([self] * len(self))


@dataclass(frozen=True)
class ExampleFeed(_Picks):
    """A new order in each epoch. It follows from the seed, which is all the state there is."""

    seed: int

    def __len__(self) -> int:
        return -(-len(self.picks) // self.size)

    def batch(self, step: int) -> list[Example]:
        epoch, number = divmod(step, len(self))
        order = permutation(len(self.picks), derive_seed(self.seed, "examples", epoch))
        return self._read([self.picks[n] for n in order[number * self.size :][: self.size]])


class HeldOut(_Picks):
    def batches(self) -> Iterator[list[Example]]:
        for start in range(0, len(self.picks), self.size):
            yield self._read(self.picks[start : start + self.size])


@dataclass(frozen=True)
class Validation:
    """A loader whose one batch is itself: the samples to measure, and the tasks to play."""

    samples: HeldOut | None
    tasks: TaskBatch | None

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Self]:
        yield self


class FileDataModule(LightningDataModule, ABC):
    """Reads a data set in any of the three formats of `envhub dataset build`.

    Args:
        path: The JSONL file.
        val_path: The held-out one. By default NAME.val.jsonl, if that lies beside NAME.jsonl.
        batch_size: Episodes, or for DPO pairs, in an iteration.
        val_size: How many of them a validation takes, the same in every run; null for all.
        env: If given, a validation also plays held-out tasks of this environment.
        env_kwargs: Its arguments for `gym.make`.
        val_split: The split of those tasks, or a list of them.
        val_tasks: How many of each split are played, the same in every run; null for all.
    """

    def __init__(
        self,
        path: str,
        val_path: str | None = None,
        *,
        batch_size: int = 8,
        val_size: int | None = 256,
        env: str | None = None,
        env_kwargs: dict[str, Any] | None = None,
        val_split: str | list[str] = "val",
        val_tasks: int | None = 128,
    ) -> None:
        super().__init__()
        check_count("batch_size", batch_size)
        if val_size is not None:
            check_count("val_size", val_size)
        if env is None and (env_kwargs or val_split != "val" or val_tasks != 128):
            raise ConfigError("env_kwargs, val_split and val_tasks need data.env, which is played")
        self._tasks = None
        if env is not None:
            self._tasks = TaskDataModule(env, env_kwargs, val_split=val_split, val_tasks=val_tasks)
        self._path = Path(path).expanduser()
        self._val_path = val_path
        self._batch_size = batch_size
        self._val_size = val_size
        self._seed = torch.initial_seed()

    @property
    def path(self) -> Path:
        """The training file."""
        return self._path

    @property
    def env_entries(self) -> list[Json]:
        """The environment that a validation plays, if any, as a saved model lists it."""
        return self._tasks.env_entries if self._tasks else []

    @abstractmethod
    def _pick(self, file: SampleFile, path: Path) -> list[Pick]:
        """At least one."""

    def setup(self, stage: str) -> None:
        """Indexes the files, so that a fault in one is reported before a model loads."""
        if stage == "test":
            raise ConfigError("a data set has no test split: use validate, or `envhub eval`")
        if stage == "fit":
            self._order_by(first_ranks_seed(self.trainer, self._feed.seed))
        if not (self.trainer and self.trainer.limit_val_batches):
            return
        if self._tasks:
            self._tasks.check_held_out("val")
        if self.val_dataloader() is None:
            if stage != "fit":
                raise ConfigError("nothing is held out: set data.val_path or data.env")
            self.trainer.limit_val_batches = 0

    def teardown(self, stage: str) -> None:
        if self._tasks:
            self._tasks.teardown(stage)

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        return batch

    def train_dataloader(self) -> ExampleFeed:
        return self._feed

    def val_dataloader(self) -> Validation | None:
        tasks = self._unseen_tasks
        return Validation(self._held_out, tasks) if self._held_out or tasks else None

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self._seed, "data.batch_size": self._batch_size}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.trainer and self.trainer.state.fn == "fit":
            # The place in the order is counted in batches.
            check_structure(state_dict, {"data.batch_size": self._batch_size})
            self._order_by(state_dict["seed"])

    def _order_by(self, seed: int) -> None:
        self._seed = seed
        self._feed = replace(self._feed, seed=seed)

    @cached_property
    def _unseen_tasks(self) -> TaskBatch | None:
        """The tasks to play, without those that have episodes in the training data."""
        if not self._tasks:
            return None
        played = self._tasks.held_out("val")
        if not self._path.is_file():  # a validation alone needs no training data
            return played
        episodes = self._file.demonstrations
        trained = {episode.task.rpartition("#")[0] for episode in episodes}
        unseen = [t for t in played.tasks if f"{played.envs[t.env].env}/{t.id}" not in trained]
        if seen := len(played.tasks) - len(unseen):
            _log.warning(
                "%d of the tasks that validation plays have episodes in %s, so they are left out. "
                "To play them all, collect on another split, or change data.val_split.",
                seen,
                self._path,
            )
        return replace(played, tasks=unseen) if unseen else None

    @cached_property
    def _file(self) -> SampleFile:
        return SampleFile(self._path)

    @cached_property
    def _feed(self) -> ExampleFeed:
        picks = self._pick(self._file, self._path)
        return ExampleFeed(self._file, picks, self._batch_size, self._seed)

    @cached_property
    def _held_out(self) -> HeldOut | None:
        path = Path(self._val_path or validation_file(self._path))
        if not self._val_path and not (path.is_file() and path.stat().st_size):
            return None
        file = SampleFile(path)
        try:
            picks = self._pick(file, path)
        except DataError as error:
            if self._val_path:
                raise
            _log.warning("Nothing is held out: %s", error)
            return None
        count = min(self._val_size or len(picks), len(picks))
        chosen = sorted(random.Random(0).sample(range(len(picks)), count))
        return HeldOut(file, [picks[index] for index in chosen], self._batch_size)


class SampleDataModule(FileDataModule):
    """Every episode of a data set that did not fail, for SFT.

    Args:
        min_score: Leave out episodes with a lower score, or with no score.
    """

    def __init__(self, *args: Any, min_score: float | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._min_score = min_score

    def _pick(self, file: SampleFile, path: Path) -> list[Pick]:
        kept = [episode for episode in file.demonstrations if episode.steps and not episode.failed]
        if (low := self._min_score) is not None:
            kept = [e for e in kept if e.score is not None and e.score >= low]
        if not kept:
            which = "" if low is None else f" with a score of at least {low:g}"
            raise DataError(f"{path} has no episode{which}")
        return [(episode,) for episode in kept]


class PairDataModule(FileDataModule):
    """Pairs of a better and a worse episode of one task, for DPO.

    A task's best episode goes with its worst, the second best with the second worst, and so on.

    Args:
        min_gap: The least by which their scores differ. They always differ.
        pairs_per_task: The most pairs of one task; null for no limit.
    """

    def __init__(
        self, *args: Any, min_gap: float = 0.0, pairs_per_task: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        check_range("min_gap", min_gap)
        if pairs_per_task is not None:
            check_count("pairs_per_task", pairs_per_task)
        self._min_gap = max(min_gap - 1e-9, 1e-9)
        self._pairs_per_task = pairs_per_task

    def _pick(self, file: SampleFile, path: Path) -> list[Pick]:
        by_task = defaultdict[str, list[tuple[float, Demonstration]]](list)
        for episode in file.demonstrations:
            if episode.steps and episode.score is not None:
                by_task[episode.task].append((episode.score, episode))
        pairs = list[Pick]()
        for scored in by_task.values():
            scored.sort(key=lambda entry: -entry[0])
            ends = zip(scored, reversed(scored), strict=True)
            own = [(good, bad) for (high, good), (low, bad) in ends if high - low >= self._min_gap]
            pairs += own[: self._pairs_per_task]
        if not pairs:
            raise DataError(
                f"{path} has no two episodes of one task whose scores differ by min_gap: collect "
                "with --group-size above 1, and keep the failures"
            )
        return pairs
