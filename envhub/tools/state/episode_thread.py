"""A thread of one episode's own, for objects that work only in the thread that made them."""

import asyncio
import contextlib
import contextvars
import inspect
import queue
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any

from envhub.errors import Fault, describe
from envhub.tools.waiting import result_within

_OPEN_FILES = 65_536


class EpisodeThread:
    """Runs plain and async functions in one thread, as an ordinary SQLite connection demands.

    Its event loop pauses for each plain function, which may therefore start a loop of its own. The
    thread is a daemon, so a function that never returns can't hold up the process's exit.

    Args:
        keeps_work: Whether what its coroutines pass to `asyncio.to_thread` runs in this thread
            too. That is how agent frameworks call plain tools.
    """

    def __init__(self, keeps_work: bool = True) -> None:
        _allow_more_open_files()
        self._keeps_work = keeps_work
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop: asyncio.AbstractEventLoop | None = None  # made on demand: it holds open files
        self._jobs = queue.SimpleQueue[Callable[[], None]]()
        self._is_closed = False
        threading.Thread(target=self._serve, name="episode", daemon=True).start()

    def submit(self, function: Callable[[], Any]) -> Future[Any]:
        """The future result of `function`, awaited if need be. To cancel it cancels a coroutine."""
        future = Future[Any]()
        self._put(partial(contextvars.copy_context().run, self._start, function, future))
        return future

    def call(self, function: Callable[[], Any], seconds: float | None = None) -> Any:
        """Wait for the result of `function`. Raises `CallTimeout`."""
        return result_within(self.submit(function), seconds)

    def close(self) -> None:
        """End the thread once it has run all that was submitted. Coroutines are canceled."""
        self._put(partial(setattr, self, "_is_closed", True))

    def _put(self, job: Callable[[], None]) -> None:
        self._jobs.put(job)
        self._call_soon(self._pause)

    def _pause(self) -> None:
        if not self._is_closed:  # once it is, the loop runs to let canceled coroutines clean up
            asyncio.get_running_loop().stop()

    def _call_soon(self, function: Callable[[], object]) -> None:
        if self._loop:
            with contextlib.suppress(RuntimeError):  # it has closed, so nobody is waiting
                self._loop.call_soon_threadsafe(function)

    def _serve(self) -> None:
        while not self._is_closed:
            if self._loop and self._jobs.empty():
                self._loop.run_forever()
            else:
                self._jobs.get()()
        if self._loop and self._keeps_work:
            self._loop.set_default_executor(ThreadPoolExecutor())  # as no more jobs are run here
        self._runner.close()

    def _event_loop(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            try:
                self._loop = self._runner.get_loop()
            except OSError as error:
                raise Fault(f"can't start an episode's event loop: {describe(error)}") from error
            if self._keeps_work:
                self._loop.set_default_executor(_Forwarder(self))
        return self._loop

    def _start(self, function: Callable[[], Any], future: Future[Any]) -> None:
        if future.cancelled():
            return
        try:
            result = function()
            if inspect.isawaitable(result):
                task = self._event_loop().create_task(_finish(result, future))
                future.add_done_callback(lambda _: self._call_soon(task.cancel))
            else:
                _succeed(future, result)
        except BaseException as error:
            _fail(future, error)


@cache
def _allow_more_open_files() -> None:
    """Lift the usual soft limit of 1,024, as each of hundreds of event loops holds three files."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        if 0 <= soft < wanted:
            with contextlib.suppress(ValueError, OSError):  # the system has a lower limit
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


async def _finish(work: Awaitable[Any], future: Future[Any]) -> None:
    try:
        _succeed(future, await work)
    except BaseException as error:
        _fail(future, error)


def _succeed(future: Future[Any], result: Any) -> None:
    if future.set_running_or_notify_cancel():
        future.set_result(result)


def _fail(future: Future[Any], error: BaseException) -> None:
    if not isinstance(error, Exception):  # such as `SystemExit`, which would end the waiting loop
        error = RuntimeError(f"it ended with {error!r}")
    if future.set_running_or_notify_cancel():
        future.set_exception(error)


class _Forwarder(ThreadPoolExecutor):
    """Passes work to an `EpisodeThread`. An event loop takes no other class as its executor."""

    def __init__(self, thread: EpisodeThread) -> None:
        super().__init__()
        self._thread = thread

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self._thread.submit(partial(function, *args, **kwargs))
