"""Whose doing it is when a user's code raises in an episode: the agent's, or infrastructure's."""

import traceback
from collections.abc import Iterator

from envhub.errors import (
    EnvHubError,
    Failure,
    Fault,
    ModelError,
    RewardBug,
    Unreadable,
    describe,
    require_finite,
)

# By name, since httpx, requests, aiohttp, botocore, torch and the model providers each have theirs.
_OUTAGES = {
    *("ConnectionError", "TransportError", "APIConnectionError", "ClientConnectionError"),
    *("ReadTimeoutError", "gaierror", "MemoryError", "OutOfMemoryError", "Fault"),
}
_TOO_MANY_REQUESTS = 429
_SERVER_ERROR = 500


def blame(who: str, error: BaseException, failure: type[Failure] = Failure) -> EnvHubError:
    """The error to raise in place of one that `who` raised.

    A lost or overloaded server, or a lack of memory, is a `Fault`. Anything else becomes a
    `failure`, which keeps the traceback.
    """
    if isinstance(error, Fault | Failure | ModelError | RewardBug):
        return error
    message = f"{who} raised {describe(error)}"
    if any(map(_is_outage, _causes(error))):
        return Fault(message)
    return failure(message, "".join(traceback.format_exception(error)))


def checked_reward(who: str, value: object) -> float:
    """What a reward function gave, as a number. Anything else, such as None, is `Unreadable`."""
    try:
        return require_finite("reward", value, who)
    except Fault as error:
        raise Unreadable(str(error), traceback=str(error)) from None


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
