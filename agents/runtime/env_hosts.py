"""Where an environment's calls run: in the event loop, in a thread, or in a worker process."""

import asyncio
import contextlib
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

import gymnasium as gym

from envhub.errors import ConfigError, EnvTimeout, Failure, Fault, RewardBug, describe
from envhub.processes.workers import ProcessWorker

Env = gym.Env[Any, Any]
_T = TypeVar("_T")

_CLOSE_SECONDS = 5.0


class EnvHost(Protocol):
    """The protocol of an object that owns one environment, and runs calls on it."""

    async def call(self, name: str, function: Callable[[Env], _T]) -> _T:
        """The result of `function(env)`. `name` says what the call is, for error messages.

        What it raises becomes a `Fault`, unless it is a `ConfigError`, `Failure` or `RewardBug`.
        """

    def close(self, wait: bool) -> None:
        """Close the environment, as soon as it is free."""


@contextlib.contextmanager
def _guarded(name: str) -> Iterator[None]:
    try:
        yield
    except (ConfigError, Failure, Fault, RewardBug):
        raise
    except (Exception, SystemExit) as error:
        raise Fault(f"the environment's {name} raised {describe(error)}") from error


class InlineHost:
    """Calls a simulated environment directly, so that batches form alike in every run."""

    def __init__(self, make: Callable[[], Env]) -> None:
        with _guarded("constructor"):
            self._env = make()

    async def call(self, name: str, function: Callable[[Env], _T]) -> _T:
        with _guarded(name):
            return function(self._env)

    def close(self, wait: bool) -> None:
        self._env.close()


class ThreadHost:
    """Runs an environment that can't leave this process in a thread of its own.

    The thread is a daemon, unlike an executor's, so a call that never returns can't hold up exit.
    """

    def __init__(self, make: Callable[[], Env], timeout: float | None) -> None:
        self._timeout = timeout
        self._calls: queue.SimpleQueue[tuple[str, Callable[[Env], Any], Future[Any]] | None]
        self._calls = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, args=[make], daemon=True)
        self._thread.start()

    async def call(self, name: str, function: Callable[[Env], _T]) -> _T:
        future: Future[_T] = Future()
        self._calls.put((name, function, future))
        waiter = asyncio.wrap_future(future)
        try:
            await asyncio.wait([waiter], timeout=self._timeout)
        finally:
            waiter.cancel()
        # The thread's own future decides: the loop may have been too busy to see it finish in time.
        if not future.done() or future.cancelled():
            raise EnvTimeout(f"the environment's {name} took over {self._timeout:g} s")
        return future.result() if waiter.cancelled() else waiter.result()

    def close(self, wait: bool) -> None:
        self._calls.put(None)
        if wait:
            self._thread.join(_CLOSE_SECONDS)

    def _serve(self, make: Callable[[], Env]) -> None:
        env = None
        while call := self._calls.get():
            name, function, future = call
            if future.set_running_or_notify_cancel():
                try:
                    with _guarded("constructor"):
                        env = env or make()
                    with _guarded(name):
                        result = function(env)
                    future.set_result(result)
                except Exception as error:
                    future.set_exception(error)
        if env is not None:
            with contextlib.suppress(Exception):  # it may be the broken one; nobody is listening
                env.close()


class ProcessHost:
    """Runs an environment that may block or crash in a worker process.

    Args:
        note_call: Called with the seconds that the player and then the environment took for each
            call, without the round trip.
    """

    def __init__(
        self, worker: ProcessWorker[Env], timeout: float | None, note_call: Callable[[float], None]
    ) -> None:
        self._worker = worker
        self._timeout = timeout
        self._note_call = note_call
        self._answered = 0.0
        self._is_taken_back = False

    async def call(self, name: str, function: Callable[[Env], _T]) -> _T:
        if self._is_taken_back:
            raise Fault(f"can't {name}: the episode has ended")
        is_playing = name not in ("constructor", "reset")
        thinking = time.perf_counter() - self._answered if is_playing else 0.0
        future = self._worker.submit(name, function, self._timeout)
        with _guarded(name):
            result = await asyncio.wrap_future(future)
        self._answered = time.perf_counter()
        self._note_call(thinking + self._worker.last_call_seconds)
        return result

    def close(self, wait: bool) -> None:
        self._worker.close(wait)

    def take_back(self) -> "ProcessHost":
        """A new host of the same worker. Code that still holds this one can make no more calls."""
        self._is_taken_back = True
        return ProcessHost(self._worker, self._timeout, self._note_call)
