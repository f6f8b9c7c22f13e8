"""Spaces of arbitrary text and of images, which work in every Gymnasium vector mode.

Gymnasium's own `Text` accepts only a fixed alphabet, and under `AsyncVectorEnv`'s default shared
memory it returns the buffer as it stood at construction, whatever the environments wrote since.
"""

import copy
import multiprocessing
import string
from collections.abc import Sequence
from typing import Any, overload

import numpy as np
from gymnasium import spaces
from gymnasium.spaces.utils import is_space_dtype_shape_equiv
from gymnasium.vector import utils as vector_utils

from envhub.errors import Fault

_SAMPLE_ALPHABET = list(string.ascii_letters + string.digits + string.punctuation + " \né買🙂")
_LENGTH_BYTES = 8


class TextSpace(spaces.Space[str]):
    """Every Python string, the empty one included.

    Args:
        shared_bytes: The room for one observation, as UTF-8, in a vector environment's shared
            memory. It limits nothing else.
    """

    def __init__(self, shared_bytes: int = 1 << 20, seed: int | None = None) -> None:
        super().__init__(dtype=str, seed=seed)
        self.shared_bytes = shared_bytes

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        """Up to 32 random characters. For a useful action, pick from `info["actions"]`."""
        if mask is not None or probability is not None:
            raise ValueError("TextSpace.sample takes no mask or probability")
        return "".join(self.np_random.choice(_SAMPLE_ALPHABET, self.np_random.integers(33)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TextSpace) and other.shared_bytes == self.shared_bytes

    def __hash__(self) -> int:
        return hash((TextSpace, self.shared_bytes))

    def __repr__(self) -> str:
        return "TextSpace()"


class ImageSpace(spaces.Box):
    """Every RGB image of one size, as a `Box` whose bounds take no memory.

    A plain `Box` holds four arrays of the image's size. Here each is a read-only view of one value.
    """

    def __init__(self, height: int, width: int) -> None:
        super().__init__(0, 255, (1,), np.uint8)
        self._shape = (height, width, 3)
        for name in ("low", "high", "bounded_below", "bounded_above"):
            setattr(self, name, np.broadcast_to(getattr(self, name), self._shape))

    def __reduce__(self) -> tuple[Any, ...]:
        """NumPy would copy or pickle each view as a whole array."""
        return ImageSpace, self._shape[:2], {"_np_random": self._np_random}


class _SharedTexts(Sequence[str]):
    """A live view of the texts in shared memory. Copying it gives the tuple of their values."""

    def __init__(self, slots: Sequence[Any]) -> None:
        self._slots = slots

    def __len__(self) -> int:
        return len(self._slots)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[str]: ...
    def __getitem__(self, index: int | slice) -> str | Sequence[str]:
        if isinstance(index, slice):
            return tuple(self)[index]
        slot = memoryview(self._slots[index]).cast("B")
        end = _LENGTH_BYTES + int.from_bytes(slot[:_LENGTH_BYTES])
        return str(slot[_LENGTH_BYTES:end], "utf-8", "surrogatepass")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | _SharedTexts) and tuple(self) == tuple(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (list(self),)

    def __repr__(self) -> str:
        return repr(tuple(self))


@vector_utils.create_shared_memory.register(TextSpace)
def _create(space: TextSpace, n: int = 1, ctx: Any = multiprocessing) -> tuple[Any, ...]:
    return tuple(ctx.RawArray("B", _LENGTH_BYTES + space.shared_bytes) for _ in range(n))


@vector_utils.read_from_shared_memory.register(TextSpace)
def _read(space: TextSpace, shared_memory: tuple[Any, ...], n: int = 1) -> Any:
    return _SharedTexts(shared_memory)


@vector_utils.write_to_shared_memory.register(TextSpace)
def _write(space: TextSpace, index: int, value: str, shared_memory: tuple[Any, ...]) -> None:
    data = value.encode("utf-8", "surrogatepass")
    if len(data) > space.shared_bytes:
        raise Fault(
            f"an observation of {len(data):,} bytes does not fit the {space.shared_bytes:,} bytes "
            "of shared memory: pass vector_kwargs={'shared_memory': False} to make_vec"
        )
    slot = memoryview(shared_memory[index]).cast("B")
    slot[: _LENGTH_BYTES + len(data)] = len(data).to_bytes(_LENGTH_BYTES) + data


@vector_utils.batch_differing_spaces.register(TextSpace)
def _batch_differing(texts: Sequence[TextSpace]) -> spaces.Space[Any]:  # type: ignore[misc]
    return spaces.Tuple(map(copy.deepcopy, texts))


@is_space_dtype_shape_equiv.register(TextSpace)
def _equivalent(space: TextSpace, other: spaces.Space[Any]) -> bool:
    return isinstance(other, TextSpace)
