"""Counting the bytes of live tensors, and tensors that have a device and a shape but no data.

torch offers both only in private modules. pyproject.toml bounds its version.
"""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


@contextmanager
def without_data() -> Iterator[None]:
    """A context in which new tensors hold no data. Unlike on the meta device, autocast works."""
    with FakeTensorMode(allow_non_fake_inputs=True), _ExpertsInAnyPrecision():  # type: ignore[no-untyped-call]
        yield


class _ExpertsInAnyPrecision(TorchDispatchMode):
    """Lets the experts' grouped products take any precision. Without data, they need bfloat16."""

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is not torch.ops.aten._grouped_mm.default:
            return func(*args, **kwargs or {})
        left, right, *others = args
        return func(left.bfloat16(), right.bfloat16(), *others, **kwargs or {}).to(left.dtype)


class LiveTensors(TorchDispatchMode):
    """A context that counts the bytes of the tensors made in it, for as long as they live.

    Attributes:
        current: The bytes that are alive now.
        peak: The most that were alive at once.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.current = 0
        self.peak = 0
        self._sizes: dict[int, int] = {}

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        outputs = func(*args, **kwargs or {})
        inputs = {id(storage) for storage in _storages((args, kwargs))}
        for storage in _storages(outputs):
            if id(storage) not in inputs:  # a view takes no memory
                self.count(storage)
        return outputs

    def count(self, storage: UntypedStorage) -> None:
        """Count a storage at its present size, until it is freed."""
        key = id(storage)
        if key not in self._sizes:
            weakref.finalize(storage, self._forget, key)
        self.current += storage.nbytes() - self._sizes.get(key, 0)
        self._sizes[key] = storage.nbytes()
        self.peak = max(self.peak, self.current)

    def _forget(self, key: int) -> None:
        self.current -= self._sizes.pop(key)


def _storages(values: Any) -> list[UntypedStorage]:
    return [leaf.untyped_storage() for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]
