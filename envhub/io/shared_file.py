"""A file with no name, in which one process leaves long lists for the workers that it starts.

Only those processes can open it, and it ends with the last of them, however they end. So it holds
pickles on the same trust as the workers' pipes, and a user's rows are left in no cache.
"""

import itertools
import os
import pickle
import secrets
import struct
import tempfile
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import IO, Any, Self, TypeVar

import cloudpickle

_T = TypeVar("_T")

_SPAN = struct.Struct("2Q")  # the offsets of a start and an end
_ITEMS_PER_WRITE = 16
_ALWAYS_SPLIT_BYTES = 1 << 25
_MAX_GROWTH = 8  # items that share an object each get a copy of it when they are pickled apart

_target = ContextVar["SharedFile | None"]("the file that long lists are pickled to", default=None)


class LongList(Sequence[_T]):
    """A read-only view of items. After `SharedFile.dumps`, each is read only when it is asked for.

    Attributes:
        key: Tells it from other lists, in any process.
    """

    def __init__(self, items: Iterable[_T], key: str = "") -> None:
        self._items: Any = items
        self.key = key or secrets.token_hex(8)

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]

    def __iter__(self) -> Iterator[_T]:
        items: Iterable[_T] = self._items
        return iter(items)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        items = [*self]
        file = _target.get()
        stored = file.add_items(items) if file else None
        return LongList, (stored or items, self.key)


def as_long_list(value: Any) -> Any:
    """A `LongList` of a list or the like, and any other value as it is."""
    is_list = isinstance(value, Sized) and isinstance(value, Iterable)
    return LongList(value) if is_list and not isinstance(value, str | Mapping | LongList) else value


class SharedFile:
    """An append-only file of pickles. A worker inherits its descriptor under the same number."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    @classmethod
    def create(cls) -> Self | None:
        """An empty file, or None on a system that can't share one."""
        if os.name != "posix":
            return None
        import fcntl

        try:
            with unnamed_file() as file:
                os.ftruncate(file.fileno(), _SPAN.size)
                return cls(fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 3))  # above the worker's pipes
        except OSError:
            return None

    def dumps(self, value: object) -> bytes:
        """A pickle of `value`, whose long lists stay in this file."""
        token = _target.set(self)
        try:
            return bytes(cloudpickle.dumps(value))
        finally:
            _target.reset(token)

    def add_items(self, items: list[Any]) -> "_StoredItems | None":
        """Pickle each item separately. None if there is no room, or one pickle is far smaller."""
        start = os.fstat(self.descriptor).st_size
        single_size = 0
        offsets = array("Q", [start])
        token = _target.set(None)  # a list inside an item would be written among the items
        try:
            for first in range(0, len(items), _ITEMS_PER_WRITE):
                pickles = [_pickled(item) for item in items[first : first + _ITEMS_PER_WRITE]]
                offsets.extend(itertools.accumulate(map(len, pickles), initial=offsets.pop()))
                if offsets[-1] - start > _ALWAYS_SPLIT_BYTES:
                    single_size = single_size or len(_pickled(items))
                    if offsets[-1] - start > _MAX_GROWTH * single_size:
                        break
                self._append(b"".join(pickles))
            else:
                return _StoredItems(self, self._append(offsets.tobytes()), len(items))
        except OSError:
            pass
        finally:
            _target.reset(token)
        os.ftruncate(self.descriptor, start)
        return None

    def read_head(self) -> Any:
        """What `write_head` last wrote, or None."""
        return self.load(0)

    def write_head(self, value: object) -> None:
        """Replace the head, whole or not at all."""
        data = self.dumps(value)
        start = self._append(data)
        os.pwrite(self.descriptor, _SPAN.pack(start, start + len(data)), 0)

    def load(self, place: int) -> Any:
        """The value between the two offsets that are written at `place`."""
        start, end = _SPAN.unpack(os.pread(self.descriptor, _SPAN.size, place))
        return pickle.loads(os.pread(self.descriptor, end - start, start)) if end else None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes waiting. The lock of one that dies is released."""
        os.lockf(self.descriptor, os.F_LOCK, 0)
        try:
            yield
        finally:
            os.lockf(self.descriptor, os.F_ULOCK, 0)

    def _append(self, data: bytes) -> int:
        start = os.fstat(self.descriptor).st_size
        done = 0
        while done < len(data):
            done += os.pwrite(self.descriptor, memoryview(data)[done:], start + done)
        return start


class _StoredItems:
    """The items that `SharedFile.add_items` wrote, each unpickled when it is asked for."""

    def __init__(self, file: SharedFile, offsets: int, count: int) -> None:
        self._file = file
        self._places = range(offsets, offsets + count * _SPAN.size // 2, _SPAN.size // 2)

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> Any:
        return self._file.load(self._places[index])

    def __iter__(self) -> Iterator[Any]:
        return map(self._file.load, self._places)


def unnamed_file() -> IO[bytes]:
    """An open file that ends with the last process that holds it."""
    if hasattr(os, "memfd_create"):  # which needs no writable folder
        return os.fdopen(os.memfd_create("envhub"), "rb+")
    return tempfile.TemporaryFile()


def _pickled(value: object) -> bytes:
    if type(value) in (str, int):  # most items are, and cloudpickle is slow to set up
        return pickle.dumps(value)
    return bytes(cloudpickle.dumps(value))
