"""The data module: which environments a run plays, and which tasks are held out."""

import hashlib
import json
import random
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from lightning.pytorch import LightningDataModule

from envhub.agents.prompting.play_settings import OWN_TASKS, distinct, env_entry, register_own_tasks
from envhub.agents.records.codec import Json
from envhub.agents.records.episodes import Task
from envhub.agents.runtime.pool import EnvPool, Isolation
from envhub.contract import SPLITS, Split
from envhub.errors import ConfigError, check_count, check_range
from envhub.lightning_modules.data.curriculum import Curriculum
from envhub.lightning_modules.data.task_order import TaskFeed, TaskStream
from envhub.lightning_modules.seeding import first_ranks_seed


@dataclass(frozen=True)
class EnvShare:
    """One of a run's several environments.

    Args:
        env: A Gymnasium id, or `module:id`.
        env_kwargs: Arguments for `gym.make`.
        share: Its part of each iteration's groups, in proportion to the others'.
        train_split: Its own, in place of the data module's.
        val_split: The same. With an empty list, it is not validated.
    """

    env: str
    env_kwargs: dict[str, Any] | None = None
    share: float = 1.0
    train_split: str | None = None
    val_split: str | list[str] | None = None


@dataclass(frozen=True)
class TaskBatch:
    """Tasks, the environments that play them by name, and how many episodes each gets."""

    envs: Mapping[str, EnvPool]
    tasks: Sequence[Task]
    group_size: int = 1


class TaskDataModule(LightningDataModule):
    """Yields tasks. Episodes are played in the training step, so always by the current weights.

    Args:
        env: A Gymnasium or PettingZoo id, or `module:id` for one that `module` registers.
        env_kwargs: Arguments for `gym.make`, such as `data_dir` and `max_episode_steps`.
        envs: In place of those two, several environments, by names of your choice.
        tasks: In their place, a file or folder of questions, for an agent that brings its tools.
        reward: With `tasks`, a function from an `Attempt` to a number. By default, `exact_match`.
        train_split: The split to train on: `train`, or a name of the environment's.
        val_split: The split to validate on, or a list of them. Each then has its own metrics.
        groups: Tasks per iteration.
        group_size: Episodes per task.
        train_tasks: Train on only this many tasks of each environment; null for all.
        val_tasks: How many tasks of each `val_split` a validation plays; null for all. They are
            the same in every run.
        test_tasks: The same for `lightning test`.
        curriculum: Revisit the tasks that are sometimes solved.
        isolation: Where environments run: `inline`, in a `thread` or in a worker `process`.
            `auto` is `inline` for simulated ones and `process` for all others.
        max_workers: The most worker processes for each split of an environment.
        step_timeout: Seconds after which a call to an environment counts as a fault.
    """

    def __init__(
        self,
        env: str | None = None,
        env_kwargs: dict[str, Any] | None = None,
        *,
        envs: dict[str, EnvShare] | None = None,
        tasks: str | None = None,
        reward: Callable[..., Any] | None = None,
        train_split: str = "train",
        val_split: str | list[str] = "val",
        groups: int = 16,
        group_size: int = 8,
        train_tasks: int | None = None,
        val_tasks: int | None = 128,
        test_tasks: int | None = 500,
        curriculum: Curriculum | None = None,
        isolation: Isolation = "auto",
        max_workers: int = 16,
        step_timeout: float | None = 120.0,
    ) -> None:
        super().__init__()
        check_count("groups", groups)
        check_count("group_size", group_size)
        self._counts = {"train": train_tasks, "val": val_tasks, "test": test_tasks}
        for split, count in self._counts.items():
            if count is not None:
                check_count(f"{split}_tasks", count)
        if tasks is not None:
            if env or envs:
                raise ConfigError("tasks takes the place of env and envs: set those to null")
            env = OWN_TASKS
            register_own_tasks(tasks, reward)
        elif reward:
            raise ConfigError("data.reward goes with data.tasks: an environment has its own")
        self._envs = _choose_envs(env, env_kwargs, envs)
        self._is_mixed = bool(envs)
        self._splits = {
            name: _choose_splits(entry, train_split, val_split)
            for name, entry in self._envs.items()
        }
        self._groups = _share_out(groups, {name: e.share for name, e in self._envs.items()})
        self.group_size = group_size
        self._curriculum = curriculum
        self._seed = torch.initial_seed()
        self._open = partial(
            EnvPool, isolation=isolation, max_workers=max_workers, step_timeout=step_timeout
        )
        self._pools: dict[Split, dict[str, EnvPool]] = {}

    @property
    def env_entries(self) -> list[Json]:
        """Its environments, as a saved model lists them."""
        return distinct(env_entry(own.env, own.env_kwargs or {}) for own in self._envs.values())

    def setup(self, stage: str) -> None:
        """Opens the environments, so that a wrong id or path is reported before a model loads."""
        if stage == "fit":
            self._feed.seed = first_ranks_seed(self.trainer, self._feed.seed)
        if stage != "fit" or (self.trainer and self.trainer.limit_val_batches):
            self.check_held_out("test" if stage == "test" else "val")

    def check_held_out(self, split: Split) -> None:
        if not (pools := self._pools_of(split)):
            raise ConfigError("val_split is empty: name one, or set trainer.limit_val_batches to 0")
        for pool in pools.values():
            if not pool.has_splits:
                raise ConfigError(
                    f"{pool.env} lists tasks but takes no `split`, so none can be held out: "
                    "add that argument, or set trainer.limit_val_batches to 0"
                )
        for name, splits in self._splits.items():
            [trained] = splits["train"]
            entry = self._envs[name]
            if seen := [own for own in splits[split] if self._overlap(entry, trained, own)]:
                raise ConfigError(
                    f"the split {seen[0]!r} is not held out from training on {trained!r}: choose "
                    "splits that share no task"
                )

    def teardown(self, stage: str) -> None:
        for pools in self._pools.values():
            for pool in pools.values():
                pool.close()

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        return batch

    def held_out(self, split: Split) -> TaskBatch:
        pools = self._pools_of(split)
        count = self._counts[split]
        tasks = [task for p in pools.values() for task in p.sample_tasks(count, shuffle=False)]
        return TaskBatch(pools, tasks)

    def train_dataloader(self) -> TaskFeed:
        return self._feed

    def val_dataloader(self) -> "_Once":
        return _Once(self.held_out("val"))

    def test_dataloader(self) -> "_Once":
        return _Once(self.held_out("test"))

    def state_dict(self) -> dict[str, Any]:
        return self._feed.position()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.trainer and self.trainer.state.fn == "fit":
            self._feed.go_to(state_dict)

    @cached_property
    def _feed(self) -> TaskFeed:
        streams = {name: self._stream(name, pool) for name, pool in self._pools_of("train").items()}
        return TaskFeed(streams, self.group_size, self._curriculum, self._seed)

    def _stream(self, name: str, pool: EnvPool) -> TaskStream:
        indices: Sequence[int] = range(len(pool))
        if limit := self._counts["train"]:
            indices = random.Random(0).sample(indices, min(limit, len(pool)))
        settings = [name, pool.env, self._envs[name].env_kwargs or {}, len(pool), len(indices)]
        settings += [pool.split] * (pool.split != "train")
        setup = hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode())
        return TaskStream(pool, self._groups[name], indices, setup.hexdigest()[:12])

    def _overlap(self, entry: EnvShare, trained: str, held_out: str) -> bool:
        """An environment's own name for a split may stand for one of the usual ones."""
        if trained == held_out or "all" in (trained, held_out):
            return True
        if trained == "train" or {trained, held_out} <= {*SPLITS}:
            return False
        open_split = partial(self._open, entry.env, entry.env_kwargs)
        with open_split(split=trained) as one, open_split(split=held_out) as other:
            return not {*(other.task_ids or ())}.isdisjoint(one.task_ids or ())

    def _pools_of(self, split: Split) -> dict[str, EnvPool]:
        """By name. Where an environment has several such splits, the name says which."""
        if split not in self._pools:
            pools = self._pools[split] = {}
            for env, entry in self._envs.items():
                chosen = self._splits[env][split]
                for own in chosen:
                    name = env if len(chosen) == 1 else f"{env}/{own}" if self._is_mixed else own
                    pools[name] = self._open(entry.env, entry.env_kwargs, split=own, name=name)
        return self._pools[split]


def _choose_splits(entry: EnvShare, train: str, val: str | list[str]) -> dict[Split, list[str]]:
    """The environment's own names for what is trained, validated and tested on."""
    val = val if entry.val_split is None else entry.val_split
    names = [val] if isinstance(val, str) else [*dict.fromkeys(val or ())]
    return {"train": [entry.train_split or train], "val": names, "test": ["test"]}


def _choose_envs(
    env: str | None, env_kwargs: dict[str, Any] | None, envs: dict[str, EnvShare] | None
) -> dict[str, EnvShare]:
    if not envs:
        if env is None:
            raise ConfigError("data needs env, or envs for several environments, or tasks")
        return {env: EnvShare(env, env_kwargs)}
    if env or env_kwargs:
        raise ConfigError("envs takes the place of env and env_kwargs: set those two to null")
    for name, entry in envs.items():
        if not re.fullmatch(r"\w[\w-]*", name):
            raise ConfigError(f"a name in envs has only letters, digits, _ and -, unlike {name!r}")
        check_range(f"envs.{name}.share", entry.share, 1e-9)
    return envs


def _share_out(groups: int, shares: Mapping[str, float]) -> dict[str, int]:
    """Whole numbers that add up to `groups`, by the largest remainders."""
    exact = {name: groups * share / sum(shares.values()) for name, share in shares.items()}
    counts = {name: int(part) for name, part in exact.items()}
    for name in sorted(exact, key=lambda n: counts[n] - exact[n])[: groups - sum(counts.values())]:
        counts[name] += 1
    if starved := [name for name, count in counts.items() if not count]:
        raise ConfigError(f"envs.{starved[0]}.share comes to none of {groups} groups: raise either")
    return counts


@dataclass
class _Once:
    """A loader of one batch. Lightning would take a plain list for a list of loaders."""

    batch: TaskBatch

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[TaskBatch]:
        yield self.batch
