"""A user's own functions that an environment calls: to set a task up, judge it or play the user."""

from collections.abc import Callable
from functools import partial
from typing import Any

from envhub.components import find
from envhub.errors import (
    ConfigError,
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


def find_function(argument: str, function: Any) -> Any:
    """The function that the setting `argument` holds or names, or None if it is None."""
    try:
        found = find(function) if isinstance(function, str) else function
    except ConfigError as error:
        raise ConfigError(f"{argument}: {error}") from error
    if found is not None and not callable(found):
        raise ConfigError(f"{argument} must be a function or its module:name, not {function!r}")
    return found


def run_function(who: str, function: Callable[..., Any], *arguments: object) -> Any:
    """Call a function, which may be async. Its error is a `Fault`, not the agent's failure."""
    try:
        return call_within(partial(function, *arguments), None)
    except ModelError:
        raise
    except (Exception, SystemExit) as error:
        raise Fault(f"{who} raised {describe(error)}") from error


def run_reward(who: str, function: Callable[..., Any], *arguments: object) -> float:
    """Call a reward function, which may be async. If it can't judge, raise `Unreadable`."""
    try:
        value = call_within(partial(function, *arguments), None)
    except (Exception, SystemExit) as error:
        raise blame(who, error, Unreadable) from error
    return checked_reward(who, value)
