"""The data modules of SFT and DPO: which episodes of a dataset make up each batch."""

import logging
import math
import random
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch

from envhub.agents.records.codec import Json
from envhub.agents.sampling.seeds import derive_seed
from envhub.errors import ConfigError, DataError
from envhub.integrations.datasets.samples import Demonstration, Sample, SampleFile
from envhub.integrations.datasets.writers.outputs import validation_file
from envhub.integrations.exports.pairs import best_with_worst
from envhub.lightning_modules.checkpointing.resume import check_structure
from envhub.lightning_modules.data.loading import PolicyDataModule, SingleBatch
from envhub.lightning_modules.data.task_order import permutation
from envhub.lightning_modules.data.tasks import TaskBatch, TaskDataModule
from envhub.validation import NonNegativeFloat, PositiveInt, check, validated

_FLAWED = "are cut off in their reasoning or have a malformed tool call"

_log = logging.getLogger(__name__)

Example = Sequence[Sequence[Sample]]
"""The samples of one episode, or of a chosen and a rejected one."""

Pick = tuple[Demonstration, ...]
"""The episodes of an example, before their samples are read."""


@dataclass(frozen=True)
class _Examples:
    """Examples of a file, in batches of `size`. Samples are read only when they are needed."""

    file: SampleFile
    picks: Sequence[Pick]
    size: int

    def _read(self, picks: Sequence[Pick]) -> list[Example]:
        """The examples. An episode that is taught alone, not compared, loses its flawed samples."""
        return [
            [[s for s in self.file.read(e) if len(pick) > 1 or not s.flaw] for e in pick]
            for pick in picks
        ]


@dataclass(frozen=True)
class ExampleFeed(_Examples):
    """The training loader, which yields itself. Each epoch's order follows from the seed alone."""

    seed: int

    def __len__(self) -> int:
        return math.ceil(len(self.picks) / self.size)

    def __iter__(self) -> Iterator[Self]:
        return iter([self] * len(self))

    def batch(self, step: int) -> list[Example]:
        epoch, number = divmod(step, len(self))
        order = permutation(len(self.picks), derive_seed(self.seed, "examples", epoch))
        return self._read([self.picks[n] for n in order[number * self.size :][: self.size]])


class HeldOut(_Examples):
    """The examples that a validation measures."""

    def batches(self) -> Iterator[list[Example]]:
        for start in range(0, len(self.picks), self.size):
            yield self._read(self.picks[start : start + self.size])


@dataclass(frozen=True)
class Validation(SingleBatch):
    """The samples that a validation measures, and the tasks that it plays."""

    samples: HeldOut | None
    tasks: TaskBatch | None


class FileDataModule(PolicyDataModule):
    """Reads a dataset in any of the three formats of `envhub dataset build`.

    Args:
        path: The JSONL file.
        val_path: The held-out file. By default NAME.val.jsonl, if that lies beside NAME.jsonl.
        batch_size: Episodes, or for DPO pairs, in an iteration.
        val_size: Episodes or pairs in a validation, the same in every run; null for all.
        env: If given, a validation also plays held-out tasks of this environment.
        env_kwargs: The environment's arguments for `gym.make`.
        val_split: The split of those tasks, or a list of them.
        val_tasks: How many of each split are played, the same in every run; null for all.
    """

    @validated
    def __init__(
        self,
        path: str,
        val_path: str | None = None,
        *,
        batch_size: PositiveInt = 8,
        val_size: PositiveInt | None = 256,
        env: str | None = None,
        env_kwargs: dict[str, Any] | None = None,
        val_split: str | list[str] = "val",
        val_tasks: int | None = 128,
    ) -> None:
        super().__init__()
        if env is None and (env_kwargs or val_split != "val" or val_tasks != 128):
            raise ConfigError("env_kwargs, val_split and val_tasks need data.env, which is played")
        self._tasks = None
        if env is not None:
            self._tasks = TaskDataModule(env, env_kwargs, val_split=val_split, val_tasks=val_tasks)
        self.path = Path(path).expanduser()
        self._val_path = val_path
        self._batch_size = batch_size
        self._val_size = val_size
        self._seed = torch.initial_seed()

    @property
    def env_entries(self) -> list[Json]:
        return self._tasks.env_entries if self._tasks else []

    @abstractmethod
    def _pick(self, file: SampleFile, path: Path) -> list[Pick]:
        """The file's examples. If there are none, it raises a `DataError`."""

    def setup(self, stage: str) -> None:
        """Index the files, so that a broken one is reported before a model loads."""
        if stage == "test":
            raise ConfigError("a dataset has no test split: use validate, or `envhub eval`")
        if stage == "fit":
            self._order_by(self._first_ranks_seed(self._feed.seed))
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
        if not self.path.is_file():  # a validation alone needs no training data
            return played
        episodes = self._file.demonstrations
        trained = {episode.task.rpartition("#")[0] for episode in episodes}
        unseen = [t for t in played.tasks if f"{played.envs[t.env].env}/{t.id}" not in trained]
        if seen := len(played.tasks) - len(unseen):
            _log.warning(
                "%d of the tasks that validation plays have episodes in %s, so they are left out. "
                "To play them all, collect on another split, or change data.val_split.",
                seen,
                self.path,
            )
        return replace(played, tasks=unseen) if unseen else None

    @cached_property
    def _file(self) -> SampleFile:
        return SampleFile(self.path)

    @cached_property
    def _feed(self) -> ExampleFeed:
        picks = self._pick(self._file, self.path)
        return ExampleFeed(self._file, picks, self._batch_size, self._seed)

    @cached_property
    def _held_out(self) -> HeldOut | None:
        path = Path(self._val_path or validation_file(self.path))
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
    """The data module of SFT: every episode of a dataset that neither failed nor is rejected.

    Args:
        min_score: Leave out episodes with a lower score, or with no score.
    """

    def __init__(self, *args: Any, min_score: float | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._min_score = min_score

    def _pick(self, file: SampleFile, path: Path) -> list[Pick]:
        kept = [episode for episode in file.demonstrations if not episode.failed]
        low = self._min_score
        if low is not None:
            kept = [e for e in kept if e.score is not None and e.score >= low]
        if flawed := sum(episode.flawed for episode in kept):
            _log.warning("%s: %d replies %s, so they are left out.", path, flawed, _FLAWED)
            kept = [episode for episode in kept if episode.steps > episode.flawed]
            if not kept:
                raise DataError(f"{path} has only replies that {_FLAWED}")
        if not kept:
            which = "" if low is None else f" with a score of at least {low:g}"
            if any(episode.failed for episode in file.demonstrations):
                which += ", other than those that failed or are rejected"
            raise DataError(f"{path} has no episode{which}")
        return [(episode,) for episode in kept]


class PairDataModule(FileDataModule):
    """The data module of DPO: pairs of a better and a worse episode of one task.

    A task's best episode goes with its worst, the second best with the second worst, and so on.
    A row with a chosen and a rejected reply is one pair, whatever other rows share its prompt.

    Args:
        min_gap: The smallest difference between a pair's scores. Equal scores never make a pair.
        pairs_per_task: The most pairs of one task; null for no limit.
    """

    def __init__(
        self, *args: Any, min_gap: float = 0.0, pairs_per_task: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        check("min_gap", min_gap, NonNegativeFloat)
        check("pairs_per_task", pairs_per_task, PositiveInt | None)
        self._min_gap = min_gap
        self._pairs_per_task = pairs_per_task

    def _pick(self, file: SampleFile, path: Path) -> list[Pick]:
        by_task = defaultdict[str, list[tuple[float, Demonstration]]](list)
        for episode in file.demonstrations:
            if episode.steps and episode.score is not None:
                by_task[episode.task].append((episode.score, episode))
        pairs: list[Pick] = [
            (good, bad)
            for scored in by_task.values()
            for good, bad in best_with_worst(scored, self._min_gap, self._pairs_per_task)
        ]
        if not pairs:
            raise DataError(
                f"{path} has no two episodes of one task whose scores differ by min_gap: collect "
                "with --group-size above 1 and keep the failures, or give rows with 'chosen' and "
                "'rejected'"
            )
        return pairs
