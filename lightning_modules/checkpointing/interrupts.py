"""Stopping on a signal only where the run's state is whole.

During rollouts nothing has changed yet, so a signal stops the run at once. At any other time the
signal waits, for at most one update, until the next rollouts begin.
"""

import asyncio
import os
import select
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from envhub.agents.sampling.event_loops import run_to_end
from envhub.integrations.ranks import Ranks
from envhub.processes import signals

T = TypeVar("T")

_NOTICE = b"\nStopping after this update. Ctrl-C again stops now, with no checkpoint.\n"


class Interrupts:
    """Turns each stop signal into a `KeyboardInterrupt`, at a point where the run can be saved.

    Attributes:
        received: The signal that asked for the stop.
        is_clean: Whether the run has stopped where a checkpoint can be taken.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self.is_clean = False
        self._allowed = False
        self._had_ctrl_c = False
        self._callers_loop: asyncio.AbstractEventLoop | None = None
        self._earlier: dict[signal.Signals, Any] = {}

    def install(self, also: signal.Signals | None = None) -> None:
        """Take over the stop signals, and `also`.

        An ignored signal stays ignored. A user's handler stays, except for SIGINT, SIGTERM, `also`.
        """
        if threading.current_thread() is not threading.main_thread():
            return
        self._callers_loop = _running_loop()  # as in a notebook. It is blocked until the run ends.
        always = {signal.SIGINT, signal.SIGTERM, also or signal.SIGTERM}
        for number in always.union(signals.STOP_SIGNALS):
            handler = signal.getsignal(number)
            is_users = callable(handler) and getattr(handler, "__module__", "") != signals.__name__
            if handler not in (signal.SIG_IGN, None) and (number in always or not is_users):
                self._earlier[number] = signal.signal(number, self._handle)

    def remove(self) -> None:
        """Put the earlier handlers back."""
        while self._earlier:
            signal.signal(*self._earlier.popitem())

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """A block that a signal stops at once. So does a signal that came before it."""
        try:
            self._allowed = True
            if self.received:
                raise KeyboardInterrupt
            yield
        except KeyboardInterrupt:
            self.is_clean = True
            raise
        finally:
            self._allowed = False

    def run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run `work` in an event loop. A signal stops it, but waits while the loop is made."""

        async def interruptible() -> T:
            with self.allowed():
                return await work()

        with self.from_other_ranks():
            return run_to_end(interruptible())

    @contextmanager
    def from_other_ranks(self) -> Iterator[None]:
        """A block that waits for the other ranks. A stop that they pass on is a clean one too."""
        try:
            yield
        except KeyboardInterrupt:
            self.is_clean = True
            raise

    def stop_if_asked(self, ranks: Ranks) -> None:
        """Stop all ranks here if any has had a signal. It is for runs that have no rollouts."""

        def check() -> None:
            with self.allowed():
                pass

        with self.from_other_ranks():
            ranks.each(check)

    def _handle(self, number: int, frame: object) -> None:
        if number == signal.SIGINT and self._had_ctrl_c and not self.is_clean:
            raise KeyboardInterrupt
        self._had_ctrl_c |= number == signal.SIGINT
        first = self.received is None
        self.received = self.received or number
        discard_closed_outputs()
        if first and not self._allowed:
            with suppress(OSError):
                os.write(2, _NOTICE)
        elif first:
            loop = _running_loop()
            if loop is None or loop is self._callers_loop:
                raise KeyboardInterrupt
            loop.call_soon_threadsafe(_interrupt)  # between tasks, so all are cancelled in order


def discard_closed_outputs() -> None:
    """Redirect a closed stdout or stderr to nowhere. A write to it would end the run unsaved."""
    if not hasattr(select, "poll"):
        return
    outputs = select.poll()
    for descriptor in (1, 2):
        outputs.register(descriptor, 0)
    for descriptor, state in outputs.poll(0):
        if state & (select.POLLHUP | select.POLLERR):
            with open(os.devnull, "wb") as nothing:  # noqa: PTH123
                os.dup2(nothing.fileno(), descriptor)


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def _interrupt() -> None:
    raise KeyboardInterrupt
