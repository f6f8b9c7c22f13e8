"""Stopping on SIGTERM or Ctrl-C only where the run's state is whole.

While episodes are played, nothing has changed yet, and a signal stops the run at once. At any other
time it waits, for at most one update, until playing begins again.
"""

import asyncio
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from envhub.integrations.ranks import Ranks


class Interrupts:
    """Raises `KeyboardInterrupt` for either signal, since no `except Exception` swallows that.

    Attributes:
        received: The signal that asked for the stop.
        is_clean: Whether the run has stopped where a checkpoint can be taken.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self.is_clean = self._allowed = False
        self._earlier: dict[signal.Signals, Any] = {}

    def install(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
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
        insists = self.received == number == signal.SIGINT and not self.is_clean
        first, self.received = self.received is None, number
        if insists:
            raise KeyboardInterrupt
        if first and not self._allowed:
            os.write(
                2, b"\nStopping after this update. Ctrl-C again stops now, with no checkpoint.\n"
            )
        elif first:
            try:  # between two tasks, so that all of them are cancelled in good order
                asyncio.get_running_loop().call_soon_threadsafe(_interrupt)
            except RuntimeError:
                _interrupt()


def _interrupt() -> None:
    raise KeyboardInterrupt
