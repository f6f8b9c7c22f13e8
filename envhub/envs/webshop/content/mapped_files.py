"""Arrays and lists of texts on disk, memory-mapped so that processes share them."""

import mmap
import zlib
from array import array
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray


def save_array(folder: Path, name: str, values: ArrayLike, dtype: DTypeLike) -> None:
    np.save(folder / f"{name}.npy", np.asarray(values, dtype), allow_pickle=False)


def load_array(folder: Path, name: str) -> NDArray[Any]:
    """A saved array, as a plain view: slicing `np.memmap` itself is several times slower."""
    return np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r", allow_pickle=False))


def load_numbers(folder: Path, name: str) -> "memoryview[Any]":
    """An array whose elements read as plain Python numbers, faster than NumPy's scalars."""
    return load_array(folder, name).data


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


@contextmanager
def text_writer(folder: Path, name: str) -> Iterator[Callable[[str], None]]:
    """Yield a function that appends a text to the list that `MappedTexts` reads."""
    with (folder / f"{name}.utf8").open("wb") as file:
        ends = array("q", [file.write(b"\n")])  # an empty file can't be mapped
        yield lambda text: ends.append(ends[-1] + file.write(_encode(text)))
    save_array(folder, f"{name}.ends", ends, np.int64)


class MappedTexts:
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


class TermDictionary(MappedTexts):
    """Distinct texts that can be found by value, through a hash table with linear probing."""

    def __init__(self, folder: Path, name: str) -> None:
        super().__init__(folder, name)
        self._slots = load_numbers(folder, f"{name}.slots")

    @staticmethod
    def save(folder: Path, name: str, texts: Collection[str]) -> None:
        slots = array("i", [-1]) * (2 * len(texts) + 1)
        with text_writer(folder, name) as write:
            for index, text in enumerate(texts):
                write(text)
                slot = zlib.crc32(_encode(text)) % len(slots)
                while slots[slot] >= 0:
                    slot -= 1  # a negative index wraps around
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
