"""Drawing in dp, straight into the array that becomes the observation.

Converting a whole Pillow image to an array would take longer than all the drawing.
"""

from functools import lru_cache
from typing import Any, Literal

import numpy as np

from envhub.envs.mobile.drawing.icons import corner_mask, disc_mask, icon_mask
from envhub.envs.mobile.drawing.lettering import MEDIUM, REGULAR, line_mask
from envhub.envs.mobile.layout import WIDTH
from envhub.gui.env import Pixels
from envhub.gui.geometry import Size

Colour = bytes
"""Red, green and blue."""

Box = tuple[float, float, float, float]
Style = Literal["", "strong", "centred", "strong centred", "typed"]
"""A `typed` line that is too long keeps its end, where the cursor is."""

_Shape = tuple[Any, ...]
"""A function that gives a mask, and its arguments."""


class Canvas:
    """An image to draw on, down to the pixel row `limit`. Each shape needs a flat background."""

    def __init__(self, size: Size, font: str | None) -> None:
        self.pixels: Pixels = np.empty((size[1], size[0], 3), np.uint8)
        self.scale = size[0] / WIDTH
        self.limit = size[1]
        self._font = font

    def box(self, box: Box, colour: Colour, radius: float = 0) -> None:
        left, top, right, bottom = (round(side * self.scale) for side in box)
        r = min(round(radius * self.scale), (right - left) // 2, (bottom - top) // 2)
        if not r:
            self._fill(left, top, right, bottom, colour)
            return
        for x, is_right in ((left, False), (right - r, True)):
            for y, is_low in ((top, False), (bottom - r, True)):
                self._stamp((corner_mask, r, is_right, is_low), x, y, r, r, colour)
        self._fill(left + r, top, right - r, bottom, colour)
        self._fill(left, top + r, left + r, bottom - r, colour)
        self._fill(right - r, top + r, right, bottom - r, colour)

    def disc(self, x: float, y: float, radius: float, colour: Colour) -> None:
        r = max(round(radius * self.scale), 1)
        self._centred((disc_mask, r), x, y, 2 * r, colour)

    def overlaid_disc(self, x: float, y: float, radius: float, colour: Colour) -> None:
        """Draw a disc on a background that need not be flat. This is slower than `disc`."""
        r = max(round(radius * self.scale), 1)
        left = round(x * self.scale) - r
        top = round(y * self.scale) - r
        area = self.pixels[top : min(top + 2 * r, self.limit), left : left + 2 * r]
        cover = disc_mask(r)[: len(area), :, None] / np.float32(255)
        area[:] = area * (1 - cover) + np.frombuffer(colour, np.uint8) * cover + 0.5

    def icon(self, name: str, x: float, y: float, colour: Colour, side: float = 24) -> None:
        pixels = round(side * self.scale)
        self._centred((icon_mask, name, pixels), x, y, pixels, colour)

    def text(
        self,
        text: str,
        x: float,
        y: float,
        size: float,
        colour: Colour,
        room: float = WIDTH - 32,
        style: Style = "",
    ) -> float:
        """Draw one line of text, whose middle is at `y`, and return its width."""
        shape = self._line(text, size, room, style)
        height, width = line_mask(*shape[1:]).shape
        left = round(x * self.scale) - (width // 2 if "centred" in style else 0)
        self._stamp(shape, left, round(y * self.scale) - height // 2, width, height, colour)
        return int(width) / self.scale

    def width_of(self, text: str, size: float, room: float) -> float:
        return int(line_mask(*self._line(text, size, room, "")[1:]).shape[1]) / self.scale

    def dim(self) -> None:
        self.pixels >>= 1

    def _line(self, text: str, size: float, room: float, style: str) -> _Shape:
        font = self._font or (MEDIUM if "strong" in style else REGULAR)
        scale = self.scale
        return line_mask, text, font, round(size * scale), round(room * scale), style == "typed"

    def _fill(self, left: int, top: int, right: int, bottom: int, colour: Colour) -> None:
        if left < right:  # NumPy copies whole rows far faster than it repeats three bytes
            row = np.frombuffer(colour * (right - left), np.uint8).reshape(-1, 3)
            self.pixels[top : min(bottom, self.limit), left:right] = row

    def _centred(self, shape: _Shape, x: float, y: float, side: int, colour: Colour) -> None:
        left = round(x * self.scale) - side // 2
        top = round(y * self.scale) - side // 2
        self._stamp(shape, left, top, side, side, colour)

    def _stamp(
        self, shape: _Shape, left: int, top: int, width: int, height: int, colour: Colour
    ) -> None:
        left = max(left, 0)
        top = max(top, 0)
        area = self.pixels[top : min(top + height, self.limit), left : left + width]
        height, width, _ = area.shape
        if height and width:
            ground = area[height // 2, width // 2].tobytes()
            area[:] = _sprite(shape, ground, colour)[:height, :width]


@lru_cache(160)
def _sprite(shape: _Shape, ground: Colour, ink: Colour) -> Pixels:
    """A shape in color. `bytes.translate` looks shades up faster than NumPy does."""
    mask = shape[0](*shape[1:])
    coverage = mask.tobytes()
    sprite = np.empty((*mask.shape, 3), np.uint8)
    channels = sprite.reshape(-1, 3)
    for channel in range(3):
        shaded = coverage.translate(_shades(ground[channel], ink[channel]))
        channels[:, channel] = np.frombuffer(shaded, np.uint8)
    return sprite


@lru_cache(4096)
def _shades(ground: int, ink: int) -> bytes:
    """The level for each coverage from 0 to 255."""
    return (ground + (np.arange(256) * (ink - ground) + 127) // 255).astype(np.uint8).tobytes()
