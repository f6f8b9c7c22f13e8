"""The image processor's tensors for the latest images."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping

from torch import Tensor

from envhub.images import Image

Pixels = Mapping[str, Tensor]

_CAPACITY = 1 << 30  # bytes. A phone's screenshot takes about 27 MB in Qwen3-VL.


class PixelCache:
    """Calls `prepare` for an image unless it still has the result. Threads can share it."""

    def __init__(self, prepare: Callable[[Image], Pixels]) -> None:
        self._prepare = prepare
        self._pixels = OrderedDict[str, Pixels]()  # by digest, the latest last
        self._size = 0
        self._lock = threading.Lock()

    def __call__(self, image: Image) -> Pixels:
        digest = image.digest
        with self._lock:
            if digest in self._pixels:
                self._pixels.move_to_end(digest)
                return self._pixels[digest]
        pixels = self._prepare(image)
        with self._lock:
            if self._pixels.setdefault(digest, pixels) is pixels:
                self._size += _size(pixels)
            while self._size > _CAPACITY:
                self._size -= _size(self._pixels.popitem(last=False)[1])
        return pixels


def _size(pixels: Pixels) -> int:
    return sum(tensor.nbytes for tensor in pixels.values())
