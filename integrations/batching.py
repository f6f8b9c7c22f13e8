"""Continuous batching: requests wait for a model, which advances them all a step at a time."""

import asyncio
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, TypeVar

from envhub.errors import EnvHubError, ModelError

_Key = TypeVar("_Key", bound=Hashable)

_SETTLING_ROUNDS = 4  # of the event loop; an episode that got its reply needs one to ask again


class Batcher(Generic[_Key]):
    """Steps a model for as long as any request waits for it.

    The model runs in the event loop, so batches form in the same way in every run.

    Args:
        step: Advances the waiting requests, and returns those that finished, each with its result.
            If it raises an `EnvHubError`, all waiting requests fail.
        abandon: Called with each request that its caller cancels.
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
        """Add the request `key` to the batch, and wait for its result."""
        self._waiting[key] = asyncio.get_running_loop().create_future()
        if self._server is None or self._server.done():
            self._server = asyncio.create_task(self._serve())
        try:
            return await self._waiting[key]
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
                    _, future = self._waiting.popitem()
                    if not future.done():
                        future.set_exception(error)
                continue
            for key, result in finished:
                future = self._waiting.pop(key)
                if not future.done():
                    future.set_result(result)
