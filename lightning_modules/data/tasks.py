"""The data module: which environments a run plays, and which tasks are held out."""

import hashlib
import json
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch

from envhub.agents import EvalProtocol, Task
from envhub.agents.prompting.play_settings import (
    OWN_TASKS,
    distinct,
    env_entry,
    register_own_tasks,
)
from envhub.agents.records.codec import Json
from envhub.agents.runtime.pool import EnvPool, Isolation
from envhub.contract import SPLITS, Split
from envhub.errors import ConfigError
from envhub.integrations.exports.phases import PROTOCOL
from envhub.integrations.settings.task_models import as_env_argument
from envhub.lightning_modules.data.curriculum import Curriculum
from envhub.lightning_modules.data.env_shares import (
    EnvShare,
    choose_envs,
    choose_splits,
    env_of_protocol,
    share_out,
)
from envhub.lightning_modules.data.loading import PolicyDataModule, SingleBatch
from envhub.lightning_modules.data.task_order import TaskFeed, TaskStream
from envhub.tools.conversations.users import CONVERSATION_STEPS
from envhub.validation import PositiveInt, validated


@dataclass(frozen=True)
class TaskBatch(SingleBatch):
    """Tasks, the environments that play them by name, and how many episodes each gets."""

    envs: Mapping[str, EnvPool]
    tasks: Sequence[Task]
    group_size: int = 1


class TaskDataModule(PolicyDataModule):
    """The data module of RL. It yields tasks, which the training step plays.

    Args:
        env: A Gymnasium or PettingZoo id, or `module:id` for one that `module` registers.
        env_kwargs: Arguments for `gym.make`, such as `data_dir` and `max_episode_steps`.
        envs: Instead of `env`, several environments, by names of your choice.
        tasks: Instead of `env`, a file or folder of questions, for an agent that brings its tools.
        reward: With `tasks`, a function from an `Attempt` to a number. By default, `exact_match`.
        setup: The `module:name` of a function that fills the state of each episode's `Attempt`.
        teardown: The `module:name` of a function that releases that state.
        user: The simulated user of `tasks` or `env`: `script`, a list of lines, a function's
            `module:name`, or the arguments of a `ModelUser`.
        train_split: The split to train on: `train`, or a name of the environment's.
        val_split: The split to validate on, or a list of them. Each then has its own metrics.
        groups: Tasks per iteration.
        group_size: Episodes per task.
        train_tasks: Train on only this many tasks of each environment; null for all.
        val_tasks: How many tasks of each `val_split` a validation plays; null for all. They are
            the same in every run.
        test_tasks: How many tasks `lightning test` plays; null for all.
        protocols: Further ways to score the model at each validation, such as a paper's, by names
            of your choice. Their figures are labeled, and kept apart from the held-out figures.
        curriculum: Revisit the tasks that are sometimes solved.
        isolation: Where environments run: `inline`, in a `thread` or in a worker `process`.
            `auto` is `inline` for simulated ones and `process` for all others.
        max_workers: The most worker processes for each split of an environment.
        step_timeout: Seconds after which a call to an environment counts as a fault.
    """

    @validated
    def __init__(
        self,
        env: str | None = None,
        env_kwargs: dict[str, Any] | None = None,
        *,
        envs: dict[str, EnvShare] | None = None,
        tasks: str | None = None,
        reward: Callable[..., Any] | None = None,
        setup: str | None = None,
        teardown: str | None = None,
        user: Any = None,
        train_split: str = "train",
        val_split: str | list[str] = "val",
        groups: PositiveInt = 16,
        group_size: PositiveInt = 8,
        train_tasks: PositiveInt | None = None,
        val_tasks: PositiveInt | None = 128,
        test_tasks: PositiveInt | None = 500,
        protocols: dict[str, EvalProtocol] | None = None,
        curriculum: Curriculum | None = None,
        isolation: Isolation = "auto",
        max_workers: int = 16,
        step_timeout: float | None = 120.0,
    ) -> None:
        super().__init__()
        self._counts = {"train": train_tasks, "val": val_tasks, "test": test_tasks}
        hooks = {"setup": setup, "teardown": teardown, "user": as_env_argument("user", user)}
        if given := {name: hook for name, hook in hooks.items() if hook is not None}:
            if envs:
                raise ConfigError(f"with data.envs, give {min(given)} in an entry's env_kwargs")
            env_kwargs = (env_kwargs or {}) | given
        if tasks is not None:
            if env or envs:
                raise ConfigError("tasks takes the place of env and envs: set those to null")
            env = OWN_TASKS
            register_own_tasks(tasks, reward)
            if env_kwargs and env_kwargs.get("user") is not None:
                env_kwargs = {"max_episode_steps": CONVERSATION_STEPS} | env_kwargs
        elif reward:
            raise ConfigError("data.reward needs data.tasks: an environment has its own reward")
        self._envs = choose_envs(env, env_kwargs, envs)
        self._is_mixed = bool(envs)
        self._splits = {
            name: choose_splits(entry, train_split, val_split) for name, entry in self._envs.items()
        }
        self._groups = share_out(groups, {name: e.share for name, e in self._envs.items()})
        self._protocols = protocols or {}
        self._protocol_envs = {
            name: env_of_protocol(name, protocol, self._envs)
            for name, protocol in self._protocols.items()
        }
        self.group_size = group_size
        self._curriculum = curriculum
        self._seed = torch.initial_seed()
        self._open = partial(
            EnvPool, isolation=isolation, max_workers=max_workers, step_timeout=step_timeout
        )
        self._pools: dict[str, dict[str, EnvPool]] = {}

    @property
    def env_entries(self) -> list[Json]:
        entries = []
        for env, share in self._envs.items():
            entry = env_entry(share.env, share.env_kwargs or {})
            own = {n: p for n, p in self.protocols.items() if self._protocol_envs[n] == env}
            entries.append(entry | ({"protocols": own} if own else {}))
        return distinct(entries)

    @property
    def has_protocols(self) -> bool:
        return bool(self._protocols)

    @cached_property
    def protocols(self) -> dict[str, Json]:
        """Each protocol as it is saved. Its label says whether it includes training tasks."""
        saved = {}
        for name, protocol in self._protocols.items():
            env = self._protocol_envs[name]
            [trained] = self._splits[env]["train"]
            saved[name] = protocol.saved(self._overlap(self._envs[env], trained, protocol.split))
        return saved

    def setup(self, stage: str) -> None:
        """Open the environments, so that a wrong id or path is reported before a model loads."""
        if stage == "fit":
            self._feed.seed = self._first_ranks_seed(self._feed.seed)
        if stage != "fit" or (self.trainer and self.trainer.limit_val_batches):
            self.check_held_out("test" if stage == "test" else "val")
        self._protocol_pools()

    def check_held_out(self, split: Split) -> None:
        """Raise unless the split has tasks, none of which are trained on."""
        pools = self._pools_of(split)
        if not pools:
            raise ConfigError("val_split is empty: name one, or set trainer.limit_val_batches to 0")
        for pool in pools.values():
            if not pool.has_splits:
                raise ConfigError(
                    f"{pool.env} lists tasks but takes no `split`, so none can be held out: "
                    "add that argument, or set trainer.limit_val_batches to 0"
                )
        for name, splits in self._splits.items():
            [trained] = splits["train"]
            seen = [s for s in splits[split] if self._overlap(self._envs[name], trained, s)]
            if seen:
                raise ConfigError(
                    f"the split {seen[0]!r} is not held out from training on {trained!r}: choose "
                    "splits that share no task"
                )

    def teardown(self, stage: str) -> None:
        for pools in self._pools.values():
            for pool in pools.values():
                pool.close()

    def held_out(self, split: Split) -> TaskBatch:
        """The tasks that a validation or a test plays."""
        pools = self._pools_of(split)
        count = self._counts[split]
        tasks = [task for p in pools.values() for task in p.sample_tasks(count, shuffle=False)]
        return TaskBatch(pools, tasks)

    def protocol_tasks(self, iteration: int) -> TaskBatch:
        """The tasks of all protocols at this iteration. They are the same in every run."""
        pools = self._protocol_pools()
        tasks = []
        for name, protocol in self._protocols.items():
            tasks += pools[f"{PROTOCOL}/{name}"].sample_tasks(protocol.tasks, iteration)
        return TaskBatch(pools, tasks)

    def train_dataloader(self) -> TaskFeed:
        return self._feed

    def val_dataloader(self) -> TaskBatch:
        return self.held_out("val")

    def test_dataloader(self) -> TaskBatch:
        return self.held_out("test")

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
        if pool.split != "train":
            settings.append(pool.split)
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode())
        return TaskStream(pool, self._groups[name], indices, digest.hexdigest()[:12])

    def _overlap(self, entry: EnvShare, trained: str, held_out: str) -> bool:
        """Whether two splits share tasks. An environment may have several names for one split."""
        if trained == held_out or "all" in (trained, held_out):
            return True
        if trained == "train" or {trained, held_out} <= set(SPLITS):
            return False
        open_split = partial(self._open, entry.env, entry.env_kwargs)
        with open_split(split=trained) as one, open_split(split=held_out) as other:
            return not set(other.task_ids or ()).isdisjoint(one.task_ids or ())

    def _protocol_pools(self) -> dict[str, EnvPool]:
        pools = self._pools.setdefault(PROTOCOL, {})
        for name, protocol in self._protocols.items():
            key = f"{PROTOCOL}/{name}"
            entry = self._envs[self._protocol_envs[name]]
            if key in pools:
                continue
            try:
                pools[key] = self._open(entry.env, entry.env_kwargs, split=protocol.split, name=key)
            except ConfigError as error:
                raise ConfigError(f"protocols.{name}: {error}") from error
        return pools

    def _pools_of(self, split: Split) -> dict[str, EnvPool]:
        """The split's pools by name. If an environment has several, the name says which."""
        if split not in self._pools:
            pools = self._pools[split] = {}
            for env, entry in self._envs.items():
                env_splits = self._splits[env][split]
                for env_split in env_splits:
                    name = env
                    if len(env_splits) > 1:
                        name = f"{env}/{env_split}" if self._is_mixed else env_split
                    pools[name] = self._open(
                        entry.env, entry.env_kwargs, split=env_split, name=name
                    )
        return self._pools[split]
