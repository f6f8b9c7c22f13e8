"""A user's own functions that an environment calls: to set a task up, judge it or play the user."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol, runtime_checkable

from envhub.components import find, from_config
from envhub.errors import (
    ConfigError,
    EnvHubError,
    Fault,
    ModelError,
    Unreadable,
    blame,
    checked_reward,
    describe,
)
from envhub.tools.waiting import call_within

Function = Callable[..., Any] | str
"""A function, or its name as `module:name`, which a config can hold."""


@runtime_checkable
class _Judge(Protocol):
    async def score(self, case: Any) -> float: ...

    async def reward(self, attempt: Any) -> float: ...


def find_function(argument: str, function: Any) -> Any:
    """The function that the setting `argument` holds or names, or None if it is None."""
    try:
        found = find(function) if isinstance(function, str) else function
    except ConfigError as error:
        raise ConfigError(f"{argument}: {error}") from error
    if found is not None and not callable(found):
        raise ConfigError(f"{argument} must be a function or its module:name, not {function!r}")
    return found


def find_reward(argument: str, setting: Any) -> Callable[..., Any]:
    """The reward function that a setting holds or names. It may be a `Judge`, or its config."""
    found = from_config(dict(setting)) if isinstance(setting, Mapping) else setting
    found = find_function(argument, found)
    reward: Callable[..., Any] = found.reward if isinstance(found, _Judge) else found
    return reward


def run_function(who: str, function: Callable[..., Any], *arguments: object) -> Any:
    """Call a function, which may be async. Its error is a `Fault`, not the agent's failure."""
    try:
        return call_within(partial(function, *arguments), None)
    except ModelError:
        raise
    except (Exception, SystemExit) as error:
        verb = "failed:" if isinstance(error, EnvHubError) else "raised"
        raise Fault(f"{who} {verb} {describe(error)}") from error


def run_reward(who: str, function: Callable[..., Any], *arguments: object) -> float:
    """Call a reward function, which may be async. If it can't judge, raise `Unreadable`."""
    try:
        value = call_within(partial(function, *arguments), None)
    except (Exception, SystemExit) as error:
        raise blame(who, error, Unreadable) from error
    return checked_reward(who, value)
