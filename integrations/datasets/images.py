"""Finding, checking and shrinking the images of a dataset."""

import io
import os
import warnings
from pathlib import Path, PureWindowsPath

import PIL.Image

from envhub.errors import DataError, describe
from envhub.gui.geometry import Size
from envhub.images import Image

MAX_IMAGE_BYTES = 1 << 25
MAX_IMAGE_PIXELS = 50_000_000

_TOO_LARGE = f"an image may have at most {MAX_IMAGE_BYTES:,} bytes"
_TOO_MANY = f"an image may have at most {MAX_IMAGE_PIXELS:,} pixels"
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")


class MissingImage(DataError):
    """An image's path leads to no file."""


class ImageLoader:
    """Loads each image of one episode once, however many prompts show it.

    Attributes:
        mislabeled: Whether a data URL has named another type than its bytes have.
        skipped: The sources of the images that were not wanted, in the order they were met.
    """

    def __init__(self, folder: Path, wanted: bool = True) -> None:
        self._folder = folder
        self._wanted = wanted
        self._loaded = dict[str | bytes, Image]()
        self.mislabeled = False
        self.skipped = list[str | bytes]()

    def load(self, source: str | bytes) -> tuple[Image, ...]:
        """The image in a data URL, a path or a file's bytes. Empty if images are not wanted."""
        if not self._wanted:
            self.skipped.append(source)
            return ()
        if source not in self._loaded:
            self._loaded[source] = self._load(source)
        return (self._loaded[source],)

    def _load(self, source: str | bytes) -> Image:
        if isinstance(source, bytes):
            return verified_image(source)
        if not source.startswith(("data:", "http://", "https://")):
            return read_image(self.find(source))
        if len(source) > MAX_IMAGE_BYTES * 4 // 3 + 100:
            raise DataError(_TOO_LARGE)
        labeled = Image.from_data_url(source)
        image = verified_image(labeled.data)
        self.mislabeled |= labeled.media_type not in (image.media_type, "image/unknown")
        return image

    def find(self, name: str) -> Path:
        """The file that a logged path means. Recorders' folders are often moved afterwards."""
        path = Path(name.replace("\\", "/"))
        base = PureWindowsPath(name).name
        folders = self._folder, self._folder.absolute().parent
        tails = path, base, Path(path.parent.name, base)
        for place in (folder / tail for folder in folders for tail in tails):
            if os.path.isfile(place):  # noqa: PTH113 (Path's raises for a long name)
                return place
        raise MissingImage(f"there is no image {name!r:.200} in or above {self._folder}")


def read_image(path: Path) -> Image:
    try:
        with path.open("rb") as file:
            return verified_image(file.read(MAX_IMAGE_BYTES + 1))
    except (OSError, DataError) as error:
        raise DataError(f"{path}: {describe(error)}") from error


def image_size(image: Image) -> Size:
    """An image's width and height, read from its header."""
    return _opened(image.data).size


def shrunk(image: Image, max_side: int | None, jpeg_quality: int | None) -> Image:
    """The image scaled down or as JPEG. It is unchanged if neither setting applies."""
    is_large = max_side is not None and max(image_size(image)) > max_side
    if not is_large and jpeg_quality is None:
        return image
    decoded = image.open()
    if is_large:
        decoded.thumbnail((max_side, max_side), PIL.Image.Resampling.LANCZOS)
    if jpeg_quality is None:
        return Image.of(decoded)
    buffer = io.BytesIO()
    decoded.save(buffer, "JPEG", quality=jpeg_quality)
    return Image(buffer.getvalue(), "image/jpeg")


def verified_image(data: bytes) -> Image:
    """An image from a file's bytes, after a check of its limits and its integrity."""
    if len(data) > MAX_IMAGE_BYTES:
        raise DataError(_TOO_LARGE)
    try:
        _opened(data).verify()
    except (OSError, SyntaxError, ValueError, IndexError) as error:
        raise DataError(f"the image is damaged ({error})") from error
    return Image.of(data)


def _opened(data: bytes) -> PIL.Image.Image:
    try:
        with warnings.catch_warnings(action="ignore", category=PIL.Image.DecompressionBombWarning):
            decoded = PIL.Image.open(io.BytesIO(data), formats=_FORMATS)
    except PIL.Image.DecompressionBombError:
        raise DataError(_TOO_MANY) from None
    except (OSError, ValueError):
        raise DataError(f"the image is damaged, or is not {', '.join(_FORMATS)}") from None
    if decoded.width * decoded.height > MAX_IMAGE_PIXELS:
        raise DataError(_TOO_MANY)
    return decoded
