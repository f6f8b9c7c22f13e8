"""What a `Session` runs where its environment is, which may be another process.

An environment's own keys of `info` come back as plain data, so they need not be picklable.
"""

import copy
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from envhub.agents.runtime.env_hosts import Env
from envhub.errors import ConfigError, Failure, Unreadable
from envhub.images import Image
from envhub.own_info import portable_info
from envhub.tools.attempt import FinishedCall

_T = TypeVar("_T")

_forks = weakref.WeakKeyDictionary[Env, dict[int, Env]]()
"""Each instance's forks, kept in its process until its next reset."""


class Screenshot(NamedTuple):
    text: str
    image: Image


def reset(seed: int, options: dict[str, Any] | None, env: Env) -> tuple[Any, dict[str, Any]]:
    if _forks and env.__hash__ is not None:
        _forks.pop(env, None)
    observation, info = env.reset(seed=seed, options=options)
    return portable(observation), portable_info(info)


def step(action: str, env: Env) -> tuple[Any, ...] | Failure:
    try:
        observation, *outcome, info = env.step(action)
    except Failure as failure:  # returned, since the instance is sound and can be used again
        failure_type = Unreadable if isinstance(failure, Unreadable) else Failure
        return failure_type(str(failure), failure.traceback)
    return portable(observation), *outcome, portable_info(info)


def portable(observation: Any) -> Any:
    """The observation with any screenshot as an `Image`, which is far smaller than its array."""
    if isinstance(observation, Mapping) and observation.keys() == {"text", "image"}:
        return Screenshot(observation["text"], Image.of(observation["image"]))
    return observation


def fork(source: int | None, target: int, env: Env) -> None:
    forks = _forks.setdefault(env, {})
    forks[target] = copy.deepcopy(env if source is None else forks[source])


def on_fork(number: int, function: Callable[[Env], _T], env: Env) -> _T:
    return function(_forks[env][number])


def note_calls(calls: Sequence[FinishedCall], env: Env) -> None:
    if note := getattr(env.unwrapped, "note_calls", None):
        note(calls)


def end_episode(env: Any) -> bool:
    """End the episode, and return whether a tool is left running."""
    env.unwrapped.end_episode()
    return bool(env.unwrapped.fixture.is_stuck)


def draw(env: Env) -> Image | None:
    return Image.of(env.render()) if env.render_mode == "rgb_array" else None


def ask_expert(env_id: str, env: Env) -> str:
    if not env.has_wrapper_attr("expert_action"):
        raise ConfigError(f"{env_id} has no expert")
    return str(env.get_wrapper_attr("expert_action")())


def expert_is_stuck(env: Env) -> bool:
    name = "expert_is_stuck"
    return env.has_wrapper_attr(name) and bool(env.get_wrapper_attr(name)())
