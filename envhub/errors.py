"""The errors that EnvHub raises on purpose. The command line prints them without a traceback."""

import contextlib
import difflib
import math
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

# By name, since httpx, requests, aiohttp, botocore, torch and the model providers each have theirs.
_OUTAGES = {
    *("ConnectionError", "TransportError", "APIConnectionError", "ClientConnectionError"),
    *("ReadTimeoutError", "gaierror", "MemoryError", "OutOfMemoryError", "Fault"),
}
_TOO_MANY_REQUESTS = 429
_SERVER_ERROR = 500


class EnvHubError(Exception):
    """Base of every error whose message says what is wrong and what to do next."""


class ConfigError(EnvHubError, ValueError):
    """An argument, id or config value can't be used."""


class EmptySplit(ConfigError):
    """An environment has no tasks in the split that was asked for."""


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


class PartBug(EnvHubError):
    """A user's estimator, loss or filter raised. Its traceback follows."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to end an error with, when `word` looks like a typo for a known one."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def require_finite(name: str, value: Any, giver: str = "the environment") -> float:
    """`value` as a float. Raises a `Fault` that names `giver` unless it is a finite number."""
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        if math.isfinite(value):
            return float(value)
    raise Fault(f"{giver} gave the {name} {value!r:.100}, which is no finite number")


def describe(error: BaseException) -> str:
    """An exception as one line: our own message as it is, any other with its type."""
    message = " ".join(str(error).split())
    if isinstance(error, EnvHubError):
        return message
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def blame(who: str, error: BaseException, failure: type[Failure] = Failure) -> EnvHubError:
    """The error to raise in place of one that `who` raised.

    A lost or overloaded server, or a lack of memory, is a `Fault`. Anything else becomes a
    `failure`, which keeps the traceback.
    """
    if isinstance(error, Fault | Failure | ModelError | RewardBug):
        return error
    message = _raised(who, error)
    if any(map(_is_outage, _causes(error))):
        return Fault(message)
    return failure(message, "".join(traceback.format_exception(error)))


@contextlib.contextmanager
def config_errors_of(part: str) -> Iterator[None]:
    """A context in which a `ConfigError` says what it is about, such as `stage sft`."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{part}: {error}") from error


@contextlib.contextmanager
def naming(kind: str, part: object) -> Iterator[None]:
    """A context around a call of `part`, in which an error from a user's class is a `PartBug`."""
    try:
        yield
    except Exception as error:
        if _is_ours(type(part)) and not _users_class(error):
            raise
        who = f"the {kind} {type(part).__name__}"
        trace = "".join(traceback.format_exception(error)).rstrip()
        raise PartBug(f"{_raised(who, error)}\n{trace}") from error


def checked_reward(who: str, value: object) -> float:
    """What a reward function gave, as a number. Anything else, such as None, is `Unreadable`."""
    try:
        return require_finite("reward", value, who)
    except Fault as error:
        raise Unreadable(str(error), traceback=str(error)) from None


def _raised(who: str, error: BaseException) -> str:
    """What `who` raised, and in which of the user's classes, if `who` does not say."""
    name = _users_class(error)
    where = f" (in {name})" if name and name not in who.split() else ""
    return f"{who} raised {describe(error)}{where}"


def _users_class(error: BaseException) -> str | None:
    """The last class in the traceback that extends one of EnvHub's, such as a user's `Memory`."""
    frames = traceback.walk_tb(error.__traceback__)
    classes = [type(frame.f_locals.get("self")) for frame, _ in frames]
    own = [cls for cls in classes if not _is_ours(cls) and any(map(_is_ours, cls.__mro__))]
    return own[-1].__name__ if own else None


def _is_ours(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "envhub"


def _causes(error: BaseException) -> Iterator[BaseException]:
    waiting = [error]
    seen = set[int]()
    while waiting:
        cause = waiting.pop()
        if id(cause) not in seen:
            seen.add(id(cause))
            yield cause
            waiting += filter(None, (cause.__cause__, cause.__context__))
            waiting += cause.exceptions if isinstance(cause, BaseExceptionGroup) else ()


def _is_outage(error: BaseException) -> bool:
    response = getattr(error, "response", error)
    status = getattr(response, "status_code", None) or getattr(response, "status", None)
    if isinstance(status, int) and (status == _TOO_MANY_REQUESTS or status >= _SERVER_ERROR):
        return True
    return any(cls.__name__ in _OUTAGES for cls in type(error).__mro__)
