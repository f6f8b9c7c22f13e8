"""How many episodes may hold a worker process at once."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from envhub.agents.runtime.episode_context import deadline_paused

_REVIEW_SECONDS = 0.25
_ROUND_TRIP_SECONDS = 0.0005  # about what a call costs the event loop, with room for noise
_STALL_SECONDS = 1.0


class WorkerSlots:
    """Starts with one slot, and adds more while episodes wait and more workers would help.

    A worker takes as long to start as thousands of quick steps. And if environment and player are
    both quick, the event loop can't keep a second worker busy. So the number of slots follows the
    time that they take for a call, and at most doubles at each review.

    Attributes:
        limit: The largest number of slots.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._count = 1
        self._queue: _SlotQueue | None = None
        self._calls = 0
        self._seconds = 0.0

    @property
    def is_full(self) -> bool:
        """Whether another episode would have to wait until one ends."""
        return self._current_queue().episodes >= self.limit

    def note_call(self, seconds: float) -> None:
        """Count the time that an environment took for a call, and its player before that."""
        self._calls += 1
        self._seconds += seconds

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        """Hold a slot. The wait for it does not count toward the episode's time limit."""
        queue = self._current_queue()
        queue.episodes += 1
        try:
            if queue.semaphore.locked() and not queue.is_under_review:
                queue.last_moved = time.monotonic()
                self._plan_review(queue)
            with deadline_paused():
                await queue.semaphore.acquire()
            try:
                yield
            finally:
                queue.last_moved = time.monotonic()
                queue.semaphore.release()
        finally:
            queue.episodes -= 1

    def _current_queue(self) -> "_SlotQueue":
        loop = asyncio.get_running_loop()  # a semaphore serves one loop, and each run has its own
        if self._queue is None or self._queue.loop is not loop:
            self._queue = _SlotQueue(loop, self._count)
        return self._queue

    def _plan_review(self, queue: "_SlotQueue") -> None:
        if self._count < self.limit:
            self._calls = 0
            self._seconds = 0.0
            queue.is_under_review = True
            queue.loop.call_later(_REVIEW_SECONDS, self._review, queue)

    def _review(self, queue: "_SlotQueue") -> None:
        queue.is_under_review = False
        if queue.episodes <= queue.size:
            return
        useful = self.limit
        if self._calls and time.monotonic() - queue.last_moved < _STALL_SECONDS:
            useful = math.ceil(self._seconds / self._calls / _ROUND_TRIP_SECONDS)
        while queue.size < min(useful, 2 * self._count, self.limit):
            queue.size += 1
            queue.semaphore.release()
        self._count = queue.size
        self._plan_review(queue)


class _SlotQueue:
    """The episodes of one event loop that hold a slot or wait for one."""

    def __init__(self, loop: asyncio.AbstractEventLoop, size: int) -> None:
        self.loop = loop
        self.size = size
        self.semaphore = asyncio.Semaphore(size)
        self.episodes = 0
        self.is_under_review = False
        self.last_moved = 0.0
