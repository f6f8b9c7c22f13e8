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
    return {entry.name: entry for entry in entry_points(group="envhub.envs")}


def register_plugins() -> None:
    """Hold each id's place in Gymnasium's registry."""
    for env_id, entry in offered().items():
        if env_id not in gym.registry:
            try:
                gym.register(env_id, partial(_make, env_id))
            except gym.error.Error as error:
                _log.warning("The environment of %s is left out: %s", entry.value, error)
            else:
                _waiting[env_id] = entry


def release(env_id: str) -> EntryPoint | None:
    """Give up a place that is being held, so that the real registration can take it."""
    entry = _waiting.pop(env_id, None)
    creator = getattr(gym.registry.get(env_id), "entry_point", None)
    if entry and getattr(creator, "func", None) is _make:
        del gym.registry[env_id]
    return entry


def load(env_id: str) -> None:
    """If the id's place is being held, put its real registration there."""
    held = gym.registry.get(env_id)
    if not (entry := release(env_id)):
        return
    try:
        loaded = entry.load()
        if env_id not in gym.registry:
            if not callable(loaded):
                raise ConfigError("it does not register that id")
            gym.register(env_id, loaded)
    except Exception as error:
        if held and env_id not in gym.registry:
            gym.registry[env_id] = held
            _waiting[env_id] = entry
        raise ConfigError(f"can't load {env_id} from {entry.value}: {describe(error)}") from error


def _make(env_id: str, /, **kwargs: Any) -> gym.Env[Any, Any]:
    """`gym.make` goes on to wrap it as the held spec says, so that becomes the real one."""
    held = gym.registry[env_id]
    load(env_id)
    vars(held).update(vars(gym.registry[env_id]))
    creator: Any = held.entry_point
    creator = load_env_creator(creator) if isinstance(creator, str) else creator
    return creator(**held.kwargs | kwargs)  # type: ignore[no-any-return]
