"""Finding, checking and shrinking the pictures of a data set."""

import io
import warnings
from pathlib import Path, PureWindowsPath

import PIL.Image

from envhub.errors import DataError, describe
from envhub.gui.geometry import Size
from envhub.images import Image

MAX_IMAGE_BYTES = 1 << 25
MAX_IMAGE_PIXELS = 50_000_000

_TOO_LARGE = f"a picture may have {MAX_IMAGE_BYTES:,} bytes"
_TOO_MANY = f"a picture may have {MAX_IMAGE_PIXELS:,} pixels"
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP")


class MissingPicture(DataError):
    """A path leads to no file."""


class Pictures:
    """Loads each picture of one episode once, however many prompts show it.

    Attributes:
        mislabelled: Whether a data URL has named another type than its bytes have.
    """

    def __init__(self, folder: Path, wanted: bool = True) -> None:
        self._folder = folder
        self._wanted = wanted
        self._loaded = dict[str | bytes, Image]()
        self.mislabelled = False

    def load(self, source: str | bytes) -> tuple[Image, ...]:
        """From a data URL, a path or a file's bytes. Nothing, if pictures are not wanted."""
        if self._wanted and source not in self._loaded:
            self._loaded[source] = self._load(source)
        return (self._loaded[source],) if self._wanted else ()

    def _load(self, source: str | bytes) -> Image:
        if isinstance(source, bytes):
            return checked(source)
        if not source.startswith(("data:", "http://", "https://")):
            return read_picture(self.find(source))
        if len(source) > MAX_IMAGE_BYTES * 4 // 3 + 100:
            raise DataError(_TOO_LARGE)
        given = Image.from_data_url(source)
        image = checked(given.data)
        self.mislabelled |= given.media_type not in (image.media_type, "image/unknown")
        return image

    def find(self, name: str) -> Path:
        """Recorders write paths from where they ran, and their folders are moved afterwards."""
        path = Path(name.replace("\\", "/"))
        base = PureWindowsPath(name).name
        folders = self._folder, self._folder.absolute().parent
        tails = path, base, Path(path.parent.name, base)
        for place in (folder / tail for folder in folders for tail in tails):
            if _is_file(place):
                return place
        raise MissingPicture(f"there is no picture {name!r:.200} in or above {self._folder}")


def read_picture(path: Path) -> Image:
    try:
        with path.open("rb") as file:
            return checked(file.read(MAX_IMAGE_BYTES + 1))
    except (OSError, DataError) as error:
        raise DataError(f"{path}: {describe(error)}") from error


def size_of(image: Image) -> Size:
    """From the header alone."""
    return _opened(image.data).size


def shrunk(image: Image, max_side: int | None, jpeg_quality: int | None) -> Image:
    """The picture itself, if neither setting asks for a change."""
    is_large = max_side is not None and max(size_of(image)) > max_side
    if not is_large and jpeg_quality is None:
        return image
    picture = image.open()
    if is_large:
        picture.thumbnail((max_side, max_side), PIL.Image.Resampling.LANCZOS)
    if jpeg_quality is None:
        return Image.of(picture)
    picture.save(buffer := io.BytesIO(), "JPEG", quality=jpeg_quality)
    return Image(buffer.getvalue(), "image/jpeg")


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # as for a name that is too long
        return False


def checked(data: bytes) -> Image:
    """With the type that its bytes have."""
    if len(data) > MAX_IMAGE_BYTES:
        raise DataError(_TOO_LARGE)
    try:
        _opened(data).verify()
    except (OSError, SyntaxError, ValueError, IndexError) as error:
        raise DataError(f"the picture is damaged ({error})") from error
    return Image.of(data)


def _opened(data: bytes) -> PIL.Image.Image:
    try:
        with warnings.catch_warnings(action="ignore", category=PIL.Image.DecompressionBombWarning):
            picture = PIL.Image.open(io.BytesIO(data), formats=_FORMATS)
    except PIL.Image.DecompressionBombError:
        raise DataError(_TOO_MANY) from None
    except (OSError, ValueError):
        raise DataError(f"the picture is damaged, or none of {', '.join(_FORMATS)}") from None
    if picture.width * picture.height > MAX_IMAGE_PIXELS:
        raise DataError(_TOO_MANY)
    return picture
