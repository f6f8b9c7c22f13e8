"""The settings with which a model is played, as episodes, datasets and models store them."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import gymnasium as gym

from envhub import tools
from envhub.agents.prompting.agent import Agent
from envhub.agents.records.codec import Json
from envhub.components import UNSAVED, changed_fields, part_config, to_config
from envhub.errors import DataError, describe
from envhub.io.files import read_settings_file, reading
from envhub.io.redaction import storable

FILE_NAME = "envhub.json"
VERSION = 1
OWN_TASKS = "Tasks-v0"
"""The id under which a config's `data.tasks` are registered."""

_MAX_ARGUMENT_CHARS = 20_000
_HASHES_PER_FILE = 12
_NOT_CARRIED = ("split", "winnable_only")  # with the second, a benchmark's score would be too high
_DEFAULT_WORKFLOW = {"class_path": "envhub.agents.MultiTurn", "init_args": {}}
_MEMORY_KEYS = {"history", "memory"}

_own_tasks: Json = {}  # what `OWN_TASKS` was last registered with


@dataclass(frozen=True, kw_only=True)
class PlaySettings:
    """The agent, workflow and environments of a model, in the form of a training config.

    Attributes:
        agent: The arguments of `Agent` that are not its defaults.
        val_temperature: The temperature for evaluation, if that is not the agent's.
        workflow: The workflow's `class_path` and `init_args`, unless it is the default.
        envs: Each has `env` and `env_kwargs`. A config's `tasks` and `reward` are beside them.
        trained_on: Hashes of some questions in the files that any stage of training has used.
    """

    agent: Json = field(default_factory=dict)
    val_temperature: float | None = None
    workflow: Json | None = None
    envs: list[Json] = field(default_factory=list)
    trained_on: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        types = {"agent": dict, "workflow": dict | None, "envs": list, "trained_on": list}
        for name, expected in types.items():
            if not isinstance(getattr(self, name), expected):
                raise TypeError(f"{name} can't be {getattr(self, name)!r:.60}")
        if unknown := self.agent.keys() - {setting.name for setting in fields(Agent)}:
            raise TypeError(f"an agent has no setting {min(unknown)!r}")
        for entry in self.envs:
            if not (isinstance(entry["env"], str) and isinstance(entry["env_kwargs"], dict)):
                raise TypeError("each of envs needs an env and env_kwargs")

    @classmethod
    def of(cls, workflow: Any) -> Self:
        """The settings of an `EnvWorkflow`, its player and its pool."""
        agent = getattr(workflow.player, "agent", None)
        pool = workflow.envs
        config = part_config(workflow, without=("envs", "player"))
        return cls(
            agent=changed_fields(agent) if isinstance(agent, Agent) else {},
            workflow=None if config == _DEFAULT_WORKFLOW else config,
            envs=[env_entry(pool.env, pool.env_kwargs)],
            trained_on=[*pool.tasks_sketch[:_HASHES_PER_FILE]],
        )

    @classmethod
    def of_config(cls, config: Mapping[str, Any]) -> Self:
        """The settings in the config of a training run."""
        data = config["data"].get("init_args") or {}
        model = config["model"].get("init_args") or {}
        entries = list((data.get("envs") or {}).values())
        if not entries and data.get("env"):
            entries = [data]
        envs = [env_entry(entry["env"], entry.get("env_kwargs") or {}) for entry in entries]
        if data.get("tasks"):
            task_file = {name: data.get(name) for name in ("tasks", "reward")}
            envs = [env_entry(OWN_TASKS, data.get("env_kwargs") or {}) | task_file]
        defaults = asdict(Agent())
        return cls(
            agent={k: v for k, v in (model.get("agent") or {}).items() if v != defaults.get(k)},
            val_temperature=model.get("val_temperature"),
            workflow=model.get("val_workflow") or model.get("workflow"),
            envs=distinct(envs),
        )

    @classmethod
    def from_json(cls, text: str | bytes, where: object) -> Self:
        """The settings that `to_json` wrote. An error names `where` they came from."""
        try:
            stored = dict(json.loads(text))
            if stored.pop("version") > VERSION:
                raise DataError(f"{where} has a newer format: upgrade EnvHub to read it")
            return cls(**stored)
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise DataError(f"{where} is damaged ({describe(error)})") from error

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """The settings in a file, or None if there is no such file."""
        if not path.is_file():
            return None
        with reading(path):
            text = read_settings_file(path, path, DataError)
        return cls.from_json(text, path)

    def to_json(self, indent: int | None = None) -> str:
        """The settings as JSON text, without any key or password."""
        filled = {key: value for key, value in asdict(self).items() if value not in (None, [], {})}
        stored = {"version": VERSION, **storable(filled)}
        for entry, original in zip(stored.get("envs", ()), self.envs, strict=True):
            entry["env"] = original["env"]  # even from a variable, an id is no secret
        return json.dumps(stored, indent=indent)

    def agent_under(self, overrides: Mapping[str, Any]) -> Json:
        """The agent's saved arguments that `overrides` leave in force."""
        replaced = {*overrides, *(_MEMORY_KEYS if _MEMORY_KEYS & overrides.keys() else ())}
        return {name: value for name, value in self.agent.items() if name not in replaced}

    def entries_of(self, env: str) -> list[Json]:
        """The entries of `envs` for this environment, with or without its `module:`."""
        wanted = env.rpartition(":")[2]
        return [entry for entry in self.envs if entry["env"].rpartition(":")[2] == wanted]

    def env_arguments(self, env: str) -> tuple[Json, list[str]]:
        """An environment's saved arguments, and the names of those on which its entries disagree.

        An argument that some entry lacks keeps its default. The highest step limit holds.
        """
        entries = [entry["env_kwargs"] for entry in self.entries_of(env)]
        agreed = {}
        disputed = []
        for name in entries[0] if entries else ():
            if not all(name in kwargs for kwargs in entries):
                continue
            values = [kwargs[name] for kwargs in entries]
            if name == "max_episode_steps":
                agreed[name] = max(values)
            elif all(value == values[0] for value in values):
                agreed[name] = values[0]
            else:
                disputed.append(name)
        return agreed, disputed


def register_own_tasks(tasks: str, reward: Callable[..., Any] | None) -> None:
    """Make `OWN_TASKS` the environment of a config's `data.tasks` and `data.reward`."""
    gym.registry.pop(OWN_TASKS, None)
    _own_tasks.update(to_config({"tasks": tasks, "reward": reward}))
    tools.register_task(OWN_TASKS, tasks=tasks, reward=reward or tools.exact_match)


def env_entry(env: str, env_kwargs: Mapping[str, Any]) -> Json:
    """An environment as `envs` lists it. Every episode repeats this, so rows of tasks stay out."""
    kwargs = {}
    for name, value in env_kwargs.items():
        if value is not None and name not in _NOT_CARRIED:
            is_rows = name == "tasks" and not isinstance(value, str | os.PathLike | Mapping)
            plain = None if is_rows else to_config(value)
            is_short = not is_rows and len(json.dumps(plain)) <= _MAX_ARGUMENT_CHARS
            kwargs[name] = plain if is_short else {UNSAVED: "a long value"}
    return {"env": env, "env_kwargs": kwargs} | (_own_tasks if env == OWN_TASKS else {})


def distinct(entries: Iterable[Json]) -> list[Json]:
    """Each entry once, in order."""
    kept: list[Json] = []
    for entry in entries:
        if entry not in kept:
            kept.append(entry)
    return kept


def dataset_settings_path(dataset: Path) -> Path:
    """The file in which a dataset keeps the settings of its episodes."""
    return dataset.with_suffix(f".{FILE_NAME}")
