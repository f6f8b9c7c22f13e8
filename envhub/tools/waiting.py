"""Calling a user's function, plain or async, from plain code and under a time limit."""

import asyncio
import contextvars
import inspect
import os
import signal
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from functools import cache
from typing import Any, TypeVar

_T = TypeVar("_T")


class CallTimeout(BaseException):
    """The time is up. It is no `Exception`, or a function that retries would swallow it."""


def call_within(function: Callable[[], Any], seconds: float | None) -> Any:
    """The function's result, awaited if need be. Raises `CallTimeout`."""
    if seconds is None:
        result = function()
    elif _can_set_alarm():
        result = _with_alarm(function, seconds)
    else:
        result = _in_thread(function, seconds)
    if not inspect.isawaitable(result):
        return result
    start(asyncio.sleep(0)).result()  # another call may be blocking the loop: that's not our time
    return result_within(start(result), seconds)


def start(work: Awaitable[_T]) -> Future[_T]:
    """Run `work` in this process's one background loop, where clients can outlive a call."""

    async def run() -> _T:
        try:
            return await work
        except SystemExit as error:  # which would end the loop
            raise RuntimeError(f"it called exit({error.code!r})") from error

    # An empty context, so that the work does not take itself for a part of the caller's task.
    return contextvars.Context().run(asyncio.run_coroutine_threadsafe, run(), _loop(os.getpid()))


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="async tools", daemon=True).start()
    return loop


def result_within(future: Future[_T], seconds: float | None) -> _T:
    """The future's result. Raises `CallTimeout`, and cancels the future, if that takes too long."""
    if not wait([future], seconds).done:
        future.cancel()
        raise CallTimeout
    return future.result()


def _can_set_alarm() -> bool:
    return (
        hasattr(signal, "setitimer")
        and threading.current_thread() is threading.main_thread()
        and not signal.getitimer(signal.ITIMER_REAL)[0]
    )


def _with_alarm(function: Callable[[], _T], seconds: float) -> _T:
    """Time out by a signal, which stops the function and keeps it in its connections' thread."""

    def interrupt(*_: object) -> None:
        raise CallTimeout

    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds)
            return function()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    finally:
        signal.signal(signal.SIGALRM, previous or signal.SIG_DFL)


def _in_thread(function: Callable[[], _T], seconds: float) -> _T:
    """Time out by waiting for a thread. It can't be stopped, so an overdue one runs on."""
    future = Future[_T]()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return result_within(future, seconds)
