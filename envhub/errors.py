"""The errors that EnvHub raises on purpose. The command line prints them without a traceback."""

import contextlib
import difflib
import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any


class EnvHubError(Exception):
    """Base of every error whose message says what is wrong and what to do next."""


class ConfigError(EnvHubError, ValueError):
    """An argument, id or config value can't be used."""


class DataError(EnvHubError):
    """A file is missing, damaged, or can't be fetched or written."""


class ModelError(EnvHubError):
    """A model can't be loaded, reached or trained. Trying the episode again would not help."""


class MissingExtraError(EnvHubError, ImportError):
    """A feature needs an optional group of dependencies that is not installed."""


class ContractError(EnvHubError):
    """An environment breaks the hub's contract."""


class Fault(EnvHubError):
    """Infrastructure failed during an episode. It is retried, and then counts as unsolved."""


class EnvTimeout(Fault):
    """A call to an environment did not return in time."""


class Failure(EnvHubError):
    """The agent's own doing ended an episode. It scores 0, and is not retried.

    Attributes:
        traceback: The traceback of the exception behind it, unless that is known to be no bug.
    """

    def __init__(self, message: str = "the agent failed", traceback: str = "") -> None:
        super().__init__(message)
        self.traceback = traceback


class OutOfTime(Failure):
    """The agent used up the time that it was given."""


class Unreadable(Failure):
    """The reward could not read the agent's answer."""


class RewardBug(EnvHubError):
    """A reward function raises on every answer, or on the expert's. Its traceback follows."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to end an error with, when `word` looks like a typo for a known one."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Raise unless `value` is one of `choices`."""
    if value not in tuple(choices):
        raise ConfigError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_count(name: str, value: object, low: int = 1, high: float = math.inf) -> None:
    """Raise unless `value` is a whole number between `low` and `high`, both included."""
    if isinstance(value, bool) or not (isinstance(value, Integral) and low <= int(value) <= high):
        raise ConfigError(f"{name} must be a whole number, {_bounds(low, high)}, not {value!r}")


def check_range(name: str, value: float, low: float = 0.0, high: float = math.inf) -> None:
    """Raise unless `value` is finite and lies between `low` and `high`, both included."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and math.isfinite(value) and low <= value <= high):
        bounds = "" if low == -math.inf else f", {_bounds(low, high)}"
        raise ConfigError(f"{name} must be a finite number{bounds}, not {value!r}")


def require_finite(name: str, value: Any, giver: str = "the environment") -> float:
    """`value` as a float. Raises a `Fault` that names `giver` unless it is a finite number."""
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        if math.isfinite(value):
            return float(value)
    raise Fault(f"{giver} gave the {name} {value!r:.100}, which is no finite number")


def _bounds(low: float, high: float) -> str:
    return f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:.10g}"


def describe(error: BaseException) -> str:
    """An exception as one line: our own message as it is, any other with its type."""
    message = " ".join(str(error).split())
    if isinstance(error, EnvHubError):
        return message
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
