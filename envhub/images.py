"""Images, as the bytes of a file. A screenshot is encoded only if something reads it."""

import base64
import hashlib
import io
import itertools
import os
import re
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from envhub.errors import DataError, describe

_Image = TypeVar("_Image", bound="Image")

_SENT_AS_THEY_ARE = ("PNG", "JPEG", "WEBP")
_COMPRESS_LEVEL = 3  # higher levels of zlib cost far more time than they save space
_MAX_WAITING_BYTES = 1 << 26
_MAX_WAITING_IMAGES = 1024

_waiting = weakref.WeakValueDictionary[int, "Image"]()
"""The images that were made from pixels, oldest first, until they are sure to be encoded."""
_numbers = itertools.count()
_lock = threading.RLock()


class _Pixels:
    """An RGB array, as the differences between its rows.

    A phone's screen takes about twice the space of its PNG file, and a thirtieth of the time.
    """

    def __init__(self, array: NDArray[np.uint8]) -> None:
        self._shape = array.shape
        rows = np.ascontiguousarray(array).reshape(len(array), -1)
        if padding := -rows.shape[1] % 8:
            rows = np.pad(rows, ((0, 0), (0, padding)))
        words = rows.view(np.uint64)
        changed = words[1:] != words[:-1]
        self._first = words[0].copy()
        self._changed = np.packbits(changed)
        self._flips = words[1:][changed] ^ words[:-1][changed]
        self.nbytes = self._first.nbytes + self._changed.nbytes + self._flips.nbytes

    def unpack(self) -> NDArray[np.uint8]:
        height, width, channels = self._shape
        words = np.zeros((height, len(self._first)), np.uint64)
        changed = np.unpackbits(self._changed, count=words[1:].size).view(bool)
        words[0] = self._first
        words[1:].reshape(-1)[changed] = self._flips
        rows = np.bitwise_xor.accumulate(words).view(np.uint8)
        return rows[:, : width * channels].reshape(self._shape)


class _LazySlots:
    """The slots of an `Image` that are no fields of it."""

    __slots__ = ("__weakref__", "_digest", "_is_empty", "_pixels")
    _digest: str


@dataclass(frozen=True, slots=True, eq=False)
class Image(_LazySlots):
    """An image, as the bytes of a file and their media type.

    One that was made from an array is encoded when its `data` is first read. The oldest unread
    images are encoded too, so that the others hold at most 64 MB.
    """

    data: bytes = field(repr=False)
    media_type: str = "image/png"

    @classmethod
    def of(cls, source: Any) -> Self:
        """An image from a path, a file's bytes, a Pillow image or a uint8 array."""
        import PIL.Image

        if isinstance(source, cls):
            return source
        if _is_rgb_array(source):
            return _from_pixels(cls, _Pixels(source))
        is_path = isinstance(source, str | os.PathLike)
        try:
            source = Path(source).expanduser().read_bytes() if is_path else source
            if isinstance(source, bytes):
                image: Any = PIL.Image.open(io.BytesIO(source))
                if image.format in _SENT_AS_THEY_ARE:
                    return cls(source, image.get_format_mimetype())
            else:
                is_pillow = isinstance(source, PIL.Image.Image)
                image = source if is_pillow else PIL.Image.fromarray(source)
            return cls(_as_png(image))
        except (OSError, TypeError, AttributeError, PIL.Image.DecompressionBombError) as error:
            raise DataError(f"can't read the image: {describe(error)}") from error

    @classmethod
    def from_data_url(cls, url: str) -> Self:
        """The image in a base64 data URL."""
        found = re.match(r"data:(image/[\w.+-]+);base64,", url)
        if not found:
            raise DataError("an image must be given as a base64 data URL: nothing is fetched")
        try:
            return cls(base64.b64decode(url[found.end() :], validate=True), found[1])
        except ValueError as error:
            raise DataError(f"can't read the image: {error}") from error

    @classmethod
    def empty(cls, digest: str, media_type: str) -> Self:
        """An image whose bytes are still in another process. It can be compared, but not read."""
        image = object.__new__(cls)
        object.__setattr__(image, "media_type", media_type)
        object.__setattr__(image, "_digest", digest)
        object.__setattr__(image, "_is_empty", True)
        return image

    @property
    def is_empty(self) -> bool:
        return getattr(self, "_is_empty", False)

    def fill(self, data: bytes) -> None:
        """Give an empty image its bytes."""
        object.__setattr__(self, "data", data)
        object.__setattr__(self, "_is_empty", False)

    def open(self) -> Any:
        """The image as a Pillow image, in RGB."""
        import PIL.Image

        with _reading():
            return PIL.Image.open(io.BytesIO(self.data)).convert("RGB")

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height, from the file's header."""
        import PIL.Image

        with _reading():
            return PIL.Image.open(io.BytesIO(self.data)).size

    @property
    def digest(self) -> str:
        if not hasattr(self, "_digest"):
            object.__setattr__(self, "_digest", hashlib.sha256(self.data).hexdigest())
        return self._digest

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Image):
            return NotImplemented
        return (self.digest, self.media_type) == (other.digest, other.media_type)

    def __hash__(self) -> int:
        return hash(self.digest)

    def __reduce__(self) -> tuple[Any, ...]:
        if pixels := getattr(self, "_pixels", None):
            return _from_pixels, (type(self), pixels)
        return type(self), (self.data, self.media_type)

    if not TYPE_CHECKING:  # which would take any name for an attribute

        def __getattr__(self, name: str) -> bytes:
            """Python calls this for a slot that is empty."""
            if name == "data":
                self._encode()
            return object.__getattribute__(self, name)

    def _encode(self) -> None:
        import PIL.Image

        if pixels := getattr(self, "_pixels", None):  # two threads would write the same bytes
            object.__setattr__(self, "data", _as_png(PIL.Image.fromarray(pixels.unpack())))
            object.__setattr__(self, "_pixels", None)


@contextmanager
def _reading() -> Iterator[None]:
    import PIL.Image

    try:
        yield
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        raise DataError(f"can't read the image: {describe(error)}") from error


def _from_pixels(cls: type[_Image], pixels: _Pixels) -> _Image:
    image = object.__new__(cls)
    object.__setattr__(image, "media_type", "image/png")
    object.__setattr__(image, "_pixels", pixels)
    with _lock:
        _waiting[next(_numbers)] = image
        _encode_oldest()
    return image


def _encode_oldest() -> None:
    total = 0
    for place, (number, image) in enumerate(reversed([*_waiting.items()])):
        pixels = getattr(image, "_pixels", None)
        total += pixels.nbytes if pixels else 0
        if not pixels or total > _MAX_WAITING_BYTES or place >= _MAX_WAITING_IMAGES:
            image._encode()
            del _waiting[number]


def _is_rgb_array(source: object) -> bool:
    if not isinstance(source, np.ndarray):
        return False
    return source.dtype == np.uint8 and source.shape[2:] == (3,) and source.size > 0


def _as_png(image: Any) -> bytes:
    buffer = io.BytesIO()
    image.convert("RGB").save(buffer, "PNG", compress_level=_COMPRESS_LEVEL)
    return buffer.getvalue()
