"""Environments that other packages offer through the entry point group `envhub.envs`.

An entry's name is the id. Its value is a module that registers that id, or an environment's class.
Nothing is imported until the id is used.
"""

import logging
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from envhub.errors import ConfigError, describe

_log = logging.getLogger(__name__)
_waiting: dict[str, EntryPoint] = {}


def offered() -> dict[str, EntryPoint]:
    """The entry points of all installed plug-ins, by id."""
    return {entry.name: entry for entry in entry_points(group="envhub.envs")}


def register_plugins() -> None:
    """Register a placeholder with Gymnasium for each plug-in's id."""
    for env_id, entry in offered().items():
        if env_id not in gym.registry:
            try:
                gym.register(env_id, partial(_make, env_id))
            except gym.error.Error as error:
                _log.warning("The environment of %s is left out: %s", entry.value, error)
            else:
                _waiting[env_id] = entry


def release(env_id: str) -> EntryPoint | None:
    """Remove an id's placeholder, so that it can be registered. Returns its entry point, if any."""
    entry = _waiting.pop(env_id, None)
    creator = getattr(gym.registry.get(env_id), "entry_point", None)
    if entry and getattr(creator, "func", None) is _make:
        del gym.registry[env_id]
    return entry


def load(env_id: str) -> None:
    """If the id has a placeholder, import the plug-in and register the real environment."""
    placeholder = gym.registry.get(env_id)
    entry = release(env_id)
    if not entry:
        return
    try:
        loaded = entry.load()
        if env_id not in gym.registry:
            if not callable(loaded):
                raise ConfigError("it does not register that id")
            gym.register(env_id, loaded)
    except Exception as error:
        if placeholder and env_id not in gym.registry:
            gym.registry[env_id] = placeholder
            _waiting[env_id] = entry
        raise ConfigError(f"can't load {env_id} from {entry.value}: {describe(error)}") from error


def _make(env_id: str, /, **kwargs: Any) -> gym.Env[Any, Any]:
    """A placeholder's entry point. It updates its spec in place, as `gym.make` wraps by that."""
    placeholder = gym.registry[env_id]
    load(env_id)
    vars(placeholder).update(vars(gym.registry[env_id]))
    creator: Any = placeholder.entry_point
    creator = load_env_creator(creator) if isinstance(creator, str) else creator
    return creator(**placeholder.kwargs | kwargs)  # type: ignore[no-any-return]
