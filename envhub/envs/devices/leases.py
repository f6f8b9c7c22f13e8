"""Lending devices to one episode at a time, across the processes that share a cache folder."""

import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from envhub.errors import ConfigError, DataError, Fault
from envhub.io.cache import writable_dir
from envhub.validation import NonNegativeFloat, check

_T = TypeVar("_T")
_POLL_SECONDS = 0.05
_log = logging.getLogger(__name__)


class DeviceLost(Fault):
    """The device or its server is gone or unhealthy, whatever the task."""


class Leases:
    """A lease on at most one of several devices. The system frees it if this process dies.

    Args:
        names: The devices. Every process must use the same name for the same device.
        spares: Further devices, each of which stands in for one that is set aside.
        wait_seconds: How long `take` waits for a free device.
        aside_seconds: How long a lost device is not used.
    """

    def __init__(
        self, names: Sequence[str], spares: Sequence[str], wait_seconds: float, aside_seconds: float
    ) -> None:
        check("wait_seconds", wait_seconds, NonNegativeFloat)
        check("aside_seconds", aside_seconds, NonNegativeFloat)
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
        """`ask` the first device that is not lost. This takes no lease, so `ask` must only read."""
        causes = []
        for name in sorted(self._names, key=self._is_aside):
            try:
                return ask(name)
            except DeviceLost as error:
                causes.append(str(error))
        raise Fault("; ".join(dict.fromkeys(causes)))

    def take(self, prepare: Callable[[str], _T]) -> _T:
        """Hold a device on which `prepare` succeeds. One that raises `DeviceLost` is set aside."""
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
        """Release the held device, and keep every process from using it for a while."""
        if self.held:
            _log.warning("Set aside for %g s: %s", self._aside_seconds, cause)
            self._file(self.held, ".aside").touch()
        self.release()

    def release(self) -> None:
        self.held = None
        if self._lock:
            self._lock.release()
        self._lock = None

    def _try_to_hold(self, name: str) -> bool:
        lock = FileLock(self._file(name, ".lock"), thread_local=False)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except Timeout:
            return False
        except OSError as error:
            problem = f"can't write in {self._folder} ({error.strerror})"
            raise DataError(f"{problem}: set ENVHUB_CACHE to a writable folder") from error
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


def as_names(argument: str, value: Any, at_least: int = 0) -> list[str]:
    """The names in an argument that takes one name or a list of them."""
    names = [value] if isinstance(value, str) else value
    is_list = isinstance(names, Sequence) and len(names) >= at_least
    if not (is_list and all(isinstance(name, str) and name.strip() for name in names)):
        raise ConfigError(f"{argument} must be a string or a list of strings, not {value!r}")
    return [name.strip() for name in names]
