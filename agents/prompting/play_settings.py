"""How a model is to be played. An episode, a data set and a model each carry this, in turn."""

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
from envhub.io.files import reading
from envhub.io.redaction import storable

FILE_NAME = "envhub.json"
VERSION = 1
OWN_TASKS = "Tasks-v0"
"""The id under which a config's `data.tasks` are registered."""

_MAX_BYTES = 1 << 20
_MAX_ARGUMENT_CHARS = 20_000
_HASHES_PER_FILE = 12
_NOT_CARRIED = ("split", "winnable_only")  # with the second, a benchmark's score would be too high
_USUAL_WORKFLOW = {"class_path": "envhub.agents.MultiTurn", "init_args": {}}
_MEMORY_KEYS = {"history", "memory"}

_own_tasks: Json = {}  # what `OWN_TASKS` was last registered with


@dataclass(frozen=True, kw_only=True)
class PlaySettings:
    """Plain data, in the form of a training config, with no key or password in it.

    Attributes:
        agent: The arguments of `Agent` that are not its defaults.
        val_temperature: The temperature for evaluation, if that is not the agent's.
        workflow: Its `class_path` and `init_args`, if it is not the usual one.
        envs: Each has `env` and `env_kwargs`. A config's `tasks` and `reward` are beside them.
        trained_on: Hashes of some questions in the files that it or an earlier stage learnt from.
    """

    agent: Json = field(default_factory=dict)
    val_temperature: float | None = None
    workflow: Json | None = None
    envs: list[Json] = field(default_factory=list)
    trained_on: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        kinds = {"agent": dict, "workflow": dict | None, "envs": list, "trained_on": list}
        for name, kind in kinds.items():
            if not isinstance(getattr(self, name), kind):
                raise TypeError(f"{name} can't be {getattr(self, name)!r:.60}")
        if unknown := self.agent.keys() - {setting.name for setting in fields(Agent)}:
            raise TypeError(f"an agent has no setting {min(unknown)!r}")
        if not all(
            isinstance(e["env"], str) and isinstance(e["env_kwargs"], dict) for e in self.envs
        ):
            raise TypeError("each of envs needs an env and env_kwargs")

    @classmethod
    def of(cls, workflow: Any) -> Self:
        """Those of an `EnvWorkflow`, with its player and its pool."""
        agent = getattr(workflow.player, "agent", None)
        pool = workflow.envs
        config = part_config(workflow, without=("envs", "player"))
        return cls(
            agent=changed_fields(agent) if isinstance(agent, Agent) else {},
            workflow=None if config == _USUAL_WORKFLOW else config,
            envs=[env_entry(pool.env, pool.env_kwargs)],
            trained_on=[*pool.tasks_sketch[:_HASHES_PER_FILE]],
        )

    @classmethod
    def of_config(cls, config: Mapping[str, Any]) -> Self:
        """Those that the config of a run gives."""
        data, model = (config[section].get("init_args") or {} for section in ("data", "model"))
        entries = (data.get("envs") or {}).values() or [data] * bool(data.get("env"))
        envs = [env_entry(entry["env"], entry.get("env_kwargs") or {}) for entry in entries]
        if data.get("tasks"):
            own = {name: data.get(name) for name in ("tasks", "reward")}
            envs = [env_entry(OWN_TASKS, data.get("env_kwargs") or {}) | own]
        usual = asdict(Agent())
        return cls(
            agent={k: v for k, v in (model.get("agent") or {}).items() if v != usual.get(k)},
            val_temperature=model.get("val_temperature"),
            workflow=model.get("val_workflow") or model.get("workflow"),
            envs=distinct(envs),
        )

    @classmethod
    def from_json(cls, text: str | bytes, where: object) -> Self:
        try:
            given = dict(json.loads(text))
            if given.pop("version") > VERSION:
                raise DataError(f"{where} has a newer format: upgrade EnvHub to read it")
            return cls(**given)
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise DataError(f"{where} is damaged ({describe(error)})") from error

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Those in a file, or None if there is no such file."""
        if not path.is_file():
            return None
        with reading(path), path.open("rb") as file:
            if len(text := file.read(_MAX_BYTES + 1)) > _MAX_BYTES:
                raise DataError(f"{path} is over the limit of 1 MiB")
        return cls.from_json(text, path)

    def to_json(self, indent: int | None = None) -> str:
        given = {name: value for name, value in asdict(self).items() if value not in (None, [], {})}
        stored = {"version": VERSION, **storable(given)}
        for entry, own in zip(stored.get("envs", ()), self.envs, strict=True):
            entry["env"] = own["env"]  # even from a variable, an id is no secret
        return json.dumps(stored, indent=indent)

    def agent_under(self, overrides: Mapping[str, Any]) -> Json:
        """The agent's saved arguments that `overrides` leave in force."""
        replaced = {*overrides, *(_MEMORY_KEYS if _MEMORY_KEYS & overrides.keys() else ())}
        return {name: value for name, value in self.agent.items() if name not in replaced}

    def entries_of(self, env: str) -> list[Json]:
        """Those of `envs` that are this environment, with or without its `module:`."""
        wanted = env.rpartition(":")[2]
        return [entry for entry in self.envs if entry["env"].rpartition(":")[2] == wanted]

    def env_arguments(self, env: str) -> tuple[Json, list[str]]:
        """An environment's arguments, and the names of those whose value is in doubt.

        Where its entries differ, the default holds if one of them has it, and the highest limit.
        """
        listed = [entry["env_kwargs"] for entry in self.entries_of(env)]
        names = [name for name in next(iter(listed), ()) if all(name in own for own in listed)]
        values = {name: [own[name] for own in listed] for name in names}
        if limits := values.get("max_episode_steps"):
            values["max_episode_steps"] = [max(limits)]
        disputed = [name for name, own in values.items() if any(v != own[0] for v in own)]
        return {name: own[0] for name, own in values.items() if name not in disputed}, disputed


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


def beside(data_set: Path) -> Path:
    """Where a data set keeps the settings of its episodes."""
    return data_set.with_suffix(f".{FILE_NAME}")
