"""Tear-downs that run once, even if the process ends while their episodes are under way."""

import atexit
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from envhub.processes import child
from envhub.tools.state.episode_thread import EpisodeThread

_GRACE_SECONDS = 5.0

_log = logging.getLogger(__name__)
_unfinished = set["Teardown"]()


class Teardown:
    """One episode's tear-down, which is due from now on."""

    def __init__(self, thread: EpisodeThread, hook: Callable[[], Any]) -> None:
        self._thread = thread
        self._hook = hook
        self._lock = threading.Lock()
        self._future: Future[Any] | None = None
        _unfinished.add(self)

    def start(self) -> Future[Any]:
        """Have it run as soon as the episode's thread is free, unless that was asked for before."""
        with self._lock:
            if self._future is None:
                self._future = self._thread.submit(self._hook)
                self._future.add_done_callback(lambda _: _unfinished.discard(self))
            return self._future


def finish_all() -> None:
    """Run the tear-downs that are still due, and say how many of them could not run in time."""
    futures = [teardown.start() for teardown in _unfinished.copy()]
    if late := wait(futures, _GRACE_SECONDS).not_done:
        _unfinished.clear()
        _log.warning("%d episodes were not torn down, as their code was still running", len(late))


atexit.register(finish_all)
child.before_ending.insert(0, finish_all)
