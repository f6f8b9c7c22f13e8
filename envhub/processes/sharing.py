"""Data that the instances of one pool or vector environment build once, even across processes."""

import os
import pickle
from collections.abc import Callable, Hashable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

import cloudpickle

from envhub.io.shared_file import SharedFile
from envhub.processes.workers import ProcessWorker

_T = TypeVar("_T")
_R = TypeVar("_R")

_making = ContextVar["SharingMaker[Any] | None"]("the maker of this instance", default=None)


def shared(key: Hashable, build: Callable[[], _R]) -> _R:
    """`build()`, or what it gave under `key` to an earlier instance from the same `SharingMaker`.

    A constructor calls this for data that it never changes. A worker process loads all of the
    result but its `LongList`s, which it reads item by item.
    """
    maker = _making.get()
    return build() if maker is None else maker.once(key, build)


class SharingMaker(Generic[_T]):
    """Calls `make`, here or in workers, so that all instances have the same `shared` data."""

    def __init__(self, make: Callable[[], _T], inherited: SharedFile | None = None) -> None:
        self._make = make
        self._inherited = inherited
        self._built: dict[Hashable, Any] = {}
        self._pickled_maker: _PickledMaker | None = None

    def __call__(self) -> _T:
        token = _making.set(self)
        try:
            return self._make()
        finally:
            _making.reset(token)

    def start_worker(self) -> ProcessWorker[_T]:
        """A new process, which makes an instance on its first call."""
        self._pickled_maker = self._pickled_maker or _PickledMaker(self._make, self._built)
        file = self._pickled_maker.file
        return ProcessWorker(self._pickled_maker, [file.descriptor] if file else [])

    def release(self) -> None:
        """Let go of the file that workers share. Those that are running keep it open."""
        self._pickled_maker = None

    def once(self, key: Hashable, build: Callable[[], _R]) -> _R:
        """`build()`, unless an instance here or in another worker has built `key` already."""
        if key not in self._built:
            file = self._inherited
            self._built[key] = build() if file is None else _once_in(file, key, build)
        result: _R = self._built[key]
        return result


def _once_in(file: SharedFile, key: Hashable, build: Callable[[], _R]) -> _R:
    """`build()`, cached in the file. Only one worker adds to it, or each one's keys would."""
    with file.locked():
        head: tuple[int | None, dict[Hashable, _R]] = file.read_head() or (None, {})
        writer, built = head
        if key not in built and writer in (None, os.getpid()):
            built[key] = build()
            with suppress(Exception):  # with no room or no pickle, each worker builds its own
                file.write_head((os.getpid(), built))
    return built[key] if key in built else build()


class _PickledMaker:
    """`make`, pickled once for all workers. There it unpickles as a `SharingMaker`."""

    def __init__(self, make: Callable[[], Any], built: dict[Hashable, Any]) -> None:
        self.file = SharedFile.create()
        self._make = make
        self._built = built
        self._pickle = b""

    def __call__(self) -> Any:
        return self._make()

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._pickle:
            self._pickle = (self.file.dumps if self.file else cloudpickle.dumps)(self._make)
            if self.file and self._built:
                with suppress(Exception):
                    self.file.write_head((None, self._built))
        return _unpack, (self._pickle, self.file)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if self.file:
            close(self.file.descriptor)


def _unpack(make: bytes, file: SharedFile | None) -> SharingMaker[Any]:
    if file:
        os.set_inheritable(file.descriptor, False)  # a tool's program must not read the answers
    return SharingMaker(pickle.loads(make), file)
