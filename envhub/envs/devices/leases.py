"""Lending devices to one episode at a time, across the processes that share a cache folder."""

import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from envhub.errors import ConfigError, DataError, Fault, check_range
from envhub.io.cache import writable_dir

_T = TypeVar("_T")
_POLL_SECONDS = 0.05
_log = logging.getLogger(__name__)


class DeviceLost(Fault):
    """The device or its server is gone or unhealthy, whatever the task."""


class Leases:
    """Holds at most one of the devices. The system frees it if this process dies.

    Args:
        names: Each is the same in every process that means that device.
        spares: Each stands in for one that is set aside.
        wait_seconds: How long `take` waits for one to be free.
        aside_seconds: How long a lost one is left alone.
    """

    def __init__(
        self, names: Sequence[str], spares: Sequence[str], wait_seconds: float, aside_seconds: float
    ) -> None:
        check_range("wait_seconds", wait_seconds)
        check_range("aside_seconds", aside_seconds)
        self._names = [*names, *spares]
        self.capacity = len(names)
        if twice := [name for name in self._names if self._names.count(name) > 1]:
            raise ConfigError(f"{twice[0]} is given twice")
        self._wait_seconds = wait_seconds
        self._aside_seconds = aside_seconds
        self._folder = writable_dir("leases")
        self._lock: FileLock | None = None
        self.held: str | None = None

    def ask_any(self, ask: Callable[[str], _T]) -> _T:
        """The answer of the first that is not lost. It takes no lease, so it must only read."""
        causes = []
        for name in sorted(self._names, key=self._is_aside):
            try:
                return ask(name)
            except DeviceLost as error:
                causes.append(str(error))
        raise Fault("; ".join(dict.fromkeys(causes)))

    def take(self, prepare: Callable[[str], _T]) -> _T:
        """Hold one on which `prepare` succeeds. Those that it finds `DeviceLost` are set aside."""
        self.release()
        causes = dict[str, str]()
        end = time.monotonic() + self._wait_seconds
        while untried := [name for name in self._names if name not in causes]:
            in_service = [name for name in untried if not self._is_aside(name)][: self.capacity]
            if name := next(filter(self._try_to_hold, in_service), None):
                try:
                    return prepare(name)
                except DeviceLost as error:
                    causes[name] = str(error)
                    self.set_aside(error)
            elif time.monotonic() < end:
                time.sleep(_POLL_SECONDS)
            else:
                raise Fault(
                    f"{', '.join(untried)} stayed busy or set aside for {self._wait_seconds:g} s: "
                    f"run at most {self.capacity} episodes at once, or raise wait_seconds"
                )
        raise Fault("; ".join(dict.fromkeys(causes.values())))

    def set_aside(self, cause: DeviceLost) -> None:
        """Release the one that is held, and keep every process from it for a while."""
        if self.held:
            _log.warning("Set aside for %g s: %s", self._aside_seconds, cause)
            self._file(self.held, ".aside").touch()
        self.release()

    def release(self) -> None:
        lock = self._lock
        self._lock = None
        self.held = None
        if lock:
            lock.release()

    def _try_to_hold(self, name: str) -> bool:
        lock = FileLock(self._file(name, ".lock"), thread_local=False)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except Timeout:
            return False
        except OSError as error:
            advice = "set ENVHUB_CACHE to a writable folder"
            raise DataError(
                f"can't write in {self._folder} ({error.strerror}): {advice}"
            ) from error
        self._lock = lock
        self.held = name
        if self._is_aside(name):  # its last holder lost it a moment ago
            self.release()
        return self.held is not None

    def _is_aside(self, name: str) -> bool:
        try:
            since = self._file(name, ".aside").stat().st_mtime
        except OSError:
            return False
        return abs(time.time() - since) < self._aside_seconds

    def _file(self, name: str, suffix: str) -> Path:
        return self._folder / (hashlib.sha256(name.encode()).hexdigest()[:20] + suffix)


def as_names(argument: str, given: object, at_least: int = 0) -> list[str]:
    """An argument that takes one name, or a list of them."""
    names = [given] if isinstance(given, str) else given
    if not (
        isinstance(names, Sequence)
        and len(names) >= at_least
        and all(isinstance(name, str) and name.strip() for name in names)
    ):
        raise ConfigError(f"{argument} is a string or a list of strings, not {given!r}")
    return [name.strip() for name in names]
