"""Pictures, as the bytes of a file."""

import base64
import hashlib
import io
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from envhub.errors import DataError, describe

_SENT_AS_THEY_ARE = ("PNG", "JPEG", "WEBP")
_EFFORT = 3  # higher levels of zlib cost far more time than they save space


@dataclass(frozen=True, slots=True)
class Image:
    data: bytes = field(repr=False)
    media_type: str = "image/png"

    @classmethod
    def of(cls, source: Any) -> Self:
        """From a file's path or bytes, a Pillow image, or a uint8 array such as `render` gives."""
        import PIL.Image

        if isinstance(source, cls):
            return source
        is_path = isinstance(source, str | os.PathLike)
        try:
            source = Path(source).expanduser().read_bytes() if is_path else source
            if isinstance(source, bytes):
                picture: Any = PIL.Image.open(io.BytesIO(source))
                if picture.format in _SENT_AS_THEY_ARE:
                    return cls(source, picture.get_format_mimetype())
            else:
                is_picture = isinstance(source, PIL.Image.Image)
                picture = source if is_picture else PIL.Image.fromarray(source)
            picture.convert("RGB").save(buffer := io.BytesIO(), "PNG", compress_level=_EFFORT)
        except (OSError, TypeError, AttributeError, PIL.Image.DecompressionBombError) as error:
            raise DataError(f"can't read the image: {describe(error)}") from error
        return cls(buffer.getvalue())

    @classmethod
    def from_data_url(cls, url: str) -> Self:
        if not (found := re.match(r"data:(image/[\w.+-]+);base64,", url)):
            raise DataError("a picture must be given as a base64 data URL: nothing is fetched")
        try:
            return cls(base64.b64decode(url[found.end() :], validate=True), found[1])
        except ValueError as error:
            raise DataError(f"can't read the image: {error}") from error

    def open(self) -> Any:
        """As a Pillow image, in RGB."""
        import PIL.Image

        try:
            return PIL.Image.open(io.BytesIO(self.data)).convert("RGB")
        except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError) as error:
            raise DataError(f"can't read the image: {describe(error)}") from error

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"
