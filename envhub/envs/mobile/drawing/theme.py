"""A phone's colors, all from one hue."""

import colorsys
import zlib
from functools import cache
from typing import NamedTuple

from envhub.envs.mobile.drawing.canvas import Colour

WHITE = b"\xff\xff\xff"


class Theme(NamedTuple):
    """A palette. `raised` is for fields and bars, and `tint` for mild accents."""

    ground: Colour
    raised: Colour
    ink: Colour
    faint: Colour
    accent: Colour
    on_accent: Colour
    tint: Colour
    wallpaper: Colour


def _colour(hue: float, lightness: float, saturation: float) -> Colour:
    return bytes(round(255 * part) for part in colorsys.hls_to_rgb(hue, lightness, saturation))


@cache
def theme_of(hue: float, is_dark: bool) -> Theme:
    lightness = (0.98, 0.92, 0.11, 0.40, 0.34, 1.0, 0.86, 0.80)
    if is_dark:
        lightness = (0.08, 0.17, 0.92, 0.66, 0.74, 0.12, 0.27, 0.16)
    saturation = (0.25, 0.2, 0.1, 0.08, 0.55, 0.4, 0.4, 0.42)
    return Theme(*(_colour(hue, *pair) for pair in zip(lightness, saturation, strict=True)))


def colour_of(name: str) -> Colour:
    """The color of an avatar or an app's icon. White text can be read on it."""
    return _colour(zlib.crc32(name.encode(errors="replace")) % 24 / 24, 0.42, 0.55)
