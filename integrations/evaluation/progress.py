"""Showing how many episodes have been played: a bar in a terminal, and lines in a log file."""

import sys
import time
from typing import Self

from tqdm import tqdm

_FIRST_SECONDS = 3.0
_MAX_SECONDS = 60.0


class ProgressDisplay:
    """A count of finished episodes on standard error.

    In a log file, the pause between two lines doubles until it is a minute.
    """

    def __init__(self, total: int, label: str = "", position: int = 0) -> None:
        self._total = total
        self._prefix = f"{label}: " if label else ""
        self._count = 0
        self._bar = tqdm(
            desc=label, total=total, unit=" episodes", position=position, leave=False, disable=None
        )
        self._started = time.monotonic()
        self._printed = self._started
        self._pause = _FIRST_SECONDS

    def add(self, count: int = 1) -> None:
        self._count += count
        self._bar.update(count)
        now = time.monotonic()
        if self._bar.disable and now - self._printed >= self._pause:
            self._printed = now
            self._pause = min(2 * self._pause, _MAX_SECONDS)
            elapsed = tqdm.format_interval(now - self._started)
            line = f"{self._count:,} of {self._total:,} episodes after {elapsed}"
            print(self._prefix + line, file=sys.stderr, flush=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.close()
