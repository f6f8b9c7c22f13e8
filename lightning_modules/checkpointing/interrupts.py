"""Stopping on a signal only where the run's state is whole.

While episodes are played, nothing has changed yet, and a signal stops the run at once. At any other
time it waits, for at most one update, until playing begins again.
"""

import asyncio
import os
import select
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from envhub.integrations.ranks import Ranks
from envhub.processes import signals

_NOTICE = b"\nStopping after this update. Ctrl-C again stops now, with no checkpoint.\n"


class Interrupts:
    """Raises `KeyboardInterrupt` for any stop signal, since no `except Exception` swallows that.

    Attributes:
        received: The signal that asked for the stop.
        is_clean: Whether the run has stopped where a checkpoint can be taken.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self.is_clean = self._allowed = self._had_ctrl_c = False
        self._earlier: dict[signal.Signals, Any] = {}

    def install(self, also: signal.Signals | None = None) -> None:
        """A signal that is ignored stays so, and a user's own handler of a rare one stays too."""
        if threading.current_thread() is not threading.main_thread():
            return
        usual = {signal.SIGINT, signal.SIGTERM, *([also] if also else [])}
        for number in usual.union(signals.STOP_SIGNALS):
            handler = signal.getsignal(number)
            is_users = callable(handler) and getattr(handler, "__module__", "") != signals.__name__
            if handler not in (signal.SIG_IGN, None) and (number in usual or not is_users):
                self._earlier[number] = signal.signal(number, self._handle)

    def remove(self) -> None:
        while self._earlier:
            signal.signal(*self._earlier.popitem())

    @contextmanager
    def allowed(self) -> Iterator[None]:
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

    @contextmanager
    def from_other_ranks(self) -> Iterator[None]:
        """While this rank waits for theirs, a stop that they pass on finds it whole too."""
        try:
            yield
        except KeyboardInterrupt:
            self.is_clean = True
            raise

    def stop_if_asked(self, ranks: Ranks) -> None:
        """For a run that plays no episodes: all ranks stop here, if any has had a signal."""

        def look() -> None:
            with self.allowed():
                pass

        with self.from_other_ranks():
            ranks.each(look)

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
            try:  # between two tasks, so that all of them are cancelled in good order
                asyncio.get_running_loop().call_soon_threadsafe(_interrupt)
            except RuntimeError:
                _interrupt()


def discard_closed_outputs() -> None:
    """Writing to a closed terminal or pipe raises an error, which would end the run unsaved."""
    if not hasattr(select, "poll"):
        return
    outputs = select.poll()
    for descriptor in (1, 2):
        outputs.register(descriptor, 0)
    for descriptor, state in outputs.poll(0):
        if state & (select.POLLHUP | select.POLLERR):
            with open(os.devnull, "wb") as nothing:  # noqa: PTH123
                os.dup2(nothing.fileno(), descriptor)


def _interrupt() -> None:
    raise KeyboardInterrupt
