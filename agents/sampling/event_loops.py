"""Running coroutines, also across the event loops of a sampler and of a hosted agent."""

import asyncio
import contextlib
import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

from envhub.agents.sampling.sampler import Reply, Request, Sampler

_T = TypeVar("_T")


async def together(work: Iterable[Coroutine[Any, Any, _T]]) -> list[_T]:
    """The results of `work`, as from `asyncio.gather`. The first error cancels the rest."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in work]
    except ExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__
    return [task.result() for task in tasks]


def run_to_end(work: Coroutine[Any, Any, _T]) -> _T:
    """Run a coroutine like `asyncio.run`, even if this thread already runs an event loop."""
    if not _loop_is_running():
        return asyncio.run(work)
    started = Future[Any]()

    async def run() -> _T:
        started.set_result(asyncio.current_task())
        return await work

    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(asyncio.run, run()).result()
        except KeyboardInterrupt:  # as from a notebook's stop button
            task = started.result()
            _call_soon(task.get_loop(), task.cancel)
            raise


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


async def run_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, _T]) -> _T:
    """Await work that has to run in `loop`."""
    if loop is asyncio.get_running_loop():
        return await work
    if loop.is_closed():
        work.close()
        raise asyncio.CancelledError
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


async def streamed(
    work: Callable[[Callable[[Any], None]], Coroutine[Any, Any, Any]],
) -> AsyncGenerator[Any, None]:
    """Yield each item that `work` passes to its callback, from any thread, and then its result."""
    loop = asyncio.get_running_loop()
    items = asyncio.Queue[Any]()
    end = object()
    task = asyncio.create_task(work(lambda item: _call_soon(loop, items.put_nowait, item)))
    task.add_done_callback(lambda _: items.put_nowait(end))
    try:
        while (item := await items.get()) is not end:
            yield item
        yield task.result()
    finally:
        task.cancel()


class SharedSampler:
    """A sampler that any thread and loop may call. It runs in one background loop."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # as in a copy that has no sampler yet
            raise AttributeError(name)
        return getattr(self._sampler, name)

    async def sample(self, request: Request) -> Reply:
        return await run_on(_sampling_loop(os.getpid()), self._sampler.sample(request))


_starting = threading.Lock()  # `cache` alone would let two threads each start a loop


def _sampling_loop(process: int) -> asyncio.AbstractEventLoop:
    with _starting:
        return _new_loop(process)


@cache
def _new_loop(process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="sampling", daemon=True).start()
    return loop


def _call_soon(loop: asyncio.AbstractEventLoop, function: Callable[..., Any], *args: Any) -> None:
    with contextlib.suppress(RuntimeError):  # it has closed, so nobody is waiting
        loop.call_soon_threadsafe(function, *args)
