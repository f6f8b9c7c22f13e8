"""Arrays and lists of texts on disk, memory-mapped so that processes share them."""

import mmap
import zlib
from array import array
from collections.abc import Iterable
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray


def save_array(folder: Path, name: str, values: ArrayLike, dtype: DTypeLike) -> None:
    with (folder / f"{name}.npy").open("wb") as file:
        np.save(file, np.asarray(values, dtype), allow_pickle=False)


def load_array(folder: Path, name: str) -> NDArray[Any]:
    # A plain view: slicing np.memmap itself is several times slower.
    return np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r", allow_pickle=False))


def load_numbers(folder: Path, name: str) -> "memoryview[Any]":
    """An array whose elements read as plain Python numbers, faster than NumPy's scalars."""
    return load_array(folder, name).data


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


class TextWriter:
    """Streams texts to disk for `Texts` to read."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder = folder
        self._name = name
        self._file = (folder / f"{name}.utf8").open("wb")
        self._ends = array("q", [self._file.write(b"\n")])  # an empty file can't be mapped

    def append(self, text: str) -> None:
        self._ends.append(self._ends[-1] + self._file.write(_encode(text)))

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self._file.close()
        if kind is None:
            save_array(self._folder, f"{self._name}.ends", self._ends, np.int64)


class Texts:
    """A read-only list of texts."""

    def __init__(self, folder: Path, name: str) -> None:
        with (folder / f"{name}.utf8").open("rb") as file:
            self._data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._ends = load_numbers(folder, f"{name}.ends")

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> str:
        ends = self._ends
        return self._data[ends[index] : ends[index + 1]].decode("utf-8", "surrogatepass")


class Dictionary(Texts):
    """Distinct texts that can be found by value, through a hash table with linear probing."""

    def __init__(self, folder: Path, name: str) -> None:
        super().__init__(folder, name)
        self._slots = load_numbers(folder, f"{name}.slots")

    @staticmethod
    def save(folder: Path, name: str, texts: Iterable[str], count: int) -> None:
        slots = array("i", [-1]) * (2 * count + 1)
        with TextWriter(folder, name) as writer:
            for index, text in enumerate(texts):
                writer.append(text)
                slot = zlib.crc32(_encode(text)) % len(slots)
                while slots[slot] >= 0:
                    slot -= 1  # a negative index wraps round
                slots[slot] = index
        save_array(folder, f"{name}.slots", slots, np.int32)

    def find(self, text: str) -> int | None:
        """The position of `text`, or None."""
        key = _encode(text)
        slots = self._slots
        ends = self._ends
        slot = zlib.crc32(key) % len(slots)
        while (index := slots[slot]) >= 0:
            if self._data[ends[index] : ends[index + 1]] == key:
                return int(index)
            slot -= 1
        return None
