"""An episode's time limit, which does not run while the episode queues for an environment."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar

_current = ContextVar[asyncio.Timeout | None]("deadline", default=None)


@asynccontextmanager
async def enforced(deadline: asyncio.Timeout) -> AsyncIterator[None]:
    """Run the block under `deadline`, which `paused` can then stop."""
    token = _current.set(deadline)
    try:
        async with deadline:
            yield
    finally:
        _current.reset(token)


@contextmanager
def paused() -> Iterator[None]:
    """Stop the current episode's clock for the length of the block."""
    deadline = _current.get()
    loop = asyncio.get_running_loop()
    if deadline is None or (when := deadline.when()) is None or deadline.expired():
        yield
        return
    remaining = when - loop.time()
    deadline.reschedule(None)
    try:
        yield
    finally:
        deadline.reschedule(loop.time() + remaining)
