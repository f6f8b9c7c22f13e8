"""A user's own functions that an environment calls: to set a task up, judge it or play the user."""

import pkgutil
from collections.abc import Callable
from functools import partial
from typing import Any

from envhub.blame import blame, checked_reward
from envhub.errors import ConfigError, Fault, ModelError, Unreadable, describe
from envhub.tools.waiting import call_within

Function = Callable[..., Any] | str
"""Or where it is, as `module:name`, for configs."""


def find_function(argument: str, given: Any) -> Any:
    """None stays None."""
    try:
        found = pkgutil.resolve_name(given) if isinstance(given, str) else given
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"{argument}: can't import {given!r}: {describe(error)}") from error
    if found is not None and not callable(found):
        raise ConfigError(f"{argument} is a function, or its name as module:name, not {given!r}")
    return found


def run_function(who: str, function: Callable[..., Any], *arguments: object) -> Any:
    """It may be async. Its failure is not the agent's."""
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
