"""Requests that wait for a model, which serves them together, a token at a time."""

import asyncio
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, TypeVar

from envhub.errors import EnvHubError, ModelError

_Key = TypeVar("_Key", bound=Hashable)

_SETTLING_ROUNDS = 4  # of the event loop; an episode that got its reply needs one to ask again


class Batcher(Generic[_Key]):
    """The model runs in the event loop, so batches form in the same way in every run.

    Args:
        step: Advances the waiting requests, and gives those that finished, each with its result.
            An `EnvHubError` from it fails all that are waiting.
        abandon: Told of a request whose caller gave up.
    """

    def __init__(
        self,
        step: Callable[[Iterable[_Key]], list[tuple[_Key, Any]]],
        abandon: Callable[[_Key], object] = lambda key: None,
    ) -> None:
        self._step = step
        self._abandon = abandon
        self._waiting: dict[_Key, asyncio.Future[Any]] = {}
        self._server: asyncio.Task[None] | None = None

    async def result(self, key: _Key) -> Any:
        finished = self._waiting[key] = asyncio.get_running_loop().create_future()
        if self._server is None or self._server.done():
            self._server = asyncio.create_task(self._serve())
        try:
            return await finished
        finally:
            if self._waiting.pop(key, None):
                self._abandon(key)

    def require_idle(self) -> None:
        if self._waiting:
            raise ModelError("weights can't change while replies are being sampled")

    async def _serve(self) -> None:
        while True:
            for _ in range(_SETTLING_ROUNDS):
                await asyncio.sleep(0)
            if not self._waiting:
                return
            try:
                finished = self._step(self._waiting)
            except EnvHubError as error:
                while self._waiting:
                    if not (future := self._waiting.popitem()[1]).done():
                        future.set_exception(error)
                continue
            for key, result in finished:
                if not (future := self._waiting.pop(key)).done():
                    future.set_result(result)
