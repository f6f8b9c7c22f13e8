"""Lines of text as coverage masks.

Pillow shapes and rasterizes a whole line on every call, which takes longer than a step may. So it
draws each glyph once, and lines are put together here, without kerning.
"""

import os
from functools import lru_cache
from pathlib import Path

import font_roboto
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from envhub.errors import ConfigError, describe
from envhub.gui.env import Pixels

REGULAR = font_roboto.font_files["Roboto"]
MEDIUM = font_roboto.font_files["RobotoMedium"]

_MARGIN = 3
"""Pixels on each side of a glyph, for what reaches beyond its advance."""


def check_font(font: object) -> str:
    """The absolute path of a font file. Raises `ConfigError` if it can't be read."""
    if not isinstance(font, str | os.PathLike):
        raise ConfigError(f"font is the path of a .ttf, .otf or .ttc file, not {font!r}")
    try:
        path = str(Path(font).expanduser().absolute())
        _face(path, 16)
    except (OSError, RuntimeError, ValueError) as error:
        raise ConfigError(f"can't read the font {str(font)!r}: {describe(error)}") from error
    return path


@lru_cache(256)
def line_mask(text: str, font: str, size: int, room: int, keeps_end: bool = False) -> Pixels:
    """A line's mask. A line wider than `room` loses its end, or with `keeps_end` its start."""
    glyphs = []
    used = 0.0
    for character in reversed(text) if keeps_end else text:
        glyphs.append(_glyph(character, font, size))
        used += glyphs[-1][1]
        if used > room:
            dots = _glyph("…", font, size)
            while glyphs and used + dots[1] > room:
                used -= glyphs.pop()[1]
            glyphs.append(dots)
            used += dots[1]
            break
    mask = np.zeros((_height(size), int(used) + 2 * _MARGIN + 2), np.uint8)
    x = 0.0
    for glyph, advance in reversed(glyphs) if keeps_end else glyphs:
        cell = mask[:, round(x) : round(x) + glyph.shape[1]]
        cell |= glyph[:, : cell.shape[1]]
        x += advance
    return mask[:, _MARGIN - 1 : 1 - _MARGIN]


def _height(size: int) -> int:
    return size * 13 // 10


@lru_cache(64)
def _face(font: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.FreeTypeFont(font, size, layout_engine=ImageFont.Layout.BASIC)


@lru_cache(2048)
def _glyph(character: str, font: str, size: int) -> tuple[Pixels, float]:
    """A character's mask, and how far it advances the line."""
    if not character.isprintable():
        character = " " if character.isspace() else "\ufffd"
    face = _face(font, size)
    advance = face.getlength(character)
    image = Image.new("L", (int(advance) + 2 * _MARGIN, _height(size)))
    ImageDraw.Draw(image).text((_MARGIN, size), character, 255, face, anchor="ls")
    return np.asarray(image), advance
