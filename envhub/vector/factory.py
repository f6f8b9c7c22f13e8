"""Many environments stepped as one: in this process if they are cheap, or else in workers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import gymnasium as gym
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from envhub import registry
from envhub.errors import ConfigError
from envhub.processes.sharing import SharingMaker
from envhub.registry import hub
from envhub.validation import PositiveFloat, PositiveInt, validated

_Env = gym.Env[Any, Any]


@validated
def make_vec(
    env_id: str,
    num_envs: PositiveInt = 1,
    *,
    isolation: Literal["auto", "inline", "process"] = "auto",
    autoreset_mode: AutoresetMode | Literal["NextStep", "SameStep", "Disabled"] = "NextStep",
    step_timeout: PositiveFloat | None = 120.0,
    wrappers: Sequence[Callable[[_Env], _Env]] = (),
    **kwargs: Any,
) -> VectorEnv[Any, Any, Any]:
    """A vector environment of any of Gymnasium's registered environments.

    Args:
        env_id: A Gymnasium id, or `module:id`.
        num_envs: How many instances there are.
        isolation: `inline` steps them in this process. `process` gives each a worker process, so
            that a crash or a hang ends only its own episode. `auto` is `inline` for simulated
            environments and `process` for all others.
        autoreset_mode: As in Gymnasium.
        step_timeout: Seconds after which a call in a worker process counts as a fault.
        wrappers: Applied to each instance, in this order.
        **kwargs: Arguments for `gym.make`.
    """
    if registry.is_game(env_id):
        raise ConfigError(f"{env_id} is a game: step one of its seats, through {hub.SEAT}")
    bare = registry.maker(env_id, kwargs)
    make = SharingMaker(partial(_wrapped, bare, tuple(wrappers)))
    if isolation == "inline" or (isolation == "auto" and registry.makes_simulated(env_id, bare)):
        return SyncVectorEnv([make] * num_envs, autoreset_mode=autoreset_mode)
    from envhub.vector.worker_vector import WorkerVectorEnv

    return WorkerVectorEnv(make, num_envs, AutoresetMode(autoreset_mode), step_timeout)


def _wrapped(make: Callable[[], _Env], wrappers: Sequence[Callable[[_Env], _Env]]) -> _Env:
    env = make()
    for wrapper in wrappers:
        env = wrapper(env)
    return env
