"""Drawing in dp, straight into the array that becomes the observation.

Converting a whole Pillow image to an array would take longer than all the drawing.
"""

from functools import lru_cache
from typing import Literal

import numpy as np

from envhub.envs.mobile.drawing.icons import disc_mask, icon_mask
from envhub.envs.mobile.drawing.lettering import MEDIUM, REGULAR, line_mask
from envhub.envs.mobile.layout import WIDTH
from envhub.gui.env import Pixels
from envhub.gui.geometry import Size

Colour = bytes
"""Red, green and blue."""

Box = tuple[float, float, float, float]


class Canvas:
    """A shape or a text must lie on one flat colour. Nothing is drawn below `limit`, in pixels."""

    def __init__(self, size: Size, font: str | None) -> None:
        self.pixels: Pixels = np.empty((size[1], size[0], 3), np.uint8)
        self.scale, self.limit = size[0] / WIDTH, size[1]
        self._fonts = (font or REGULAR, font or MEDIUM)

    def box(self, box: Box, colour: Colour, radius: float = 0) -> None:
        left, top, right, bottom = (round(side * self.scale) for side in box)
        if not (r := min(round(radius * self.scale), (right - left) // 2, (bottom - top) // 2)):
            self._fill(left, top, right, bottom, colour)
            return
        disc = disc_mask(r)
        self._stamp(disc[:r, :r], left, top, colour)
        self._stamp(disc[:r, r:], right - r, top, colour)
        self._stamp(disc[r:, :r], left, bottom - r, colour)
        self._stamp(disc[r:, r:], right - r, bottom - r, colour)
        self._fill(left + r, top, right - r, bottom, colour)
        self._fill(left, top + r, left + r, bottom - r, colour)
        self._fill(right - r, top + r, right, bottom - r, colour)

    def disc(self, x: float, y: float, radius: float, colour: Colour) -> None:
        self._centred(disc_mask(max(round(radius * self.scale), 1)), x, y, colour)

    def overlaid_disc(self, x: float, y: float, radius: float, colour: Colour) -> None:
        """Slower than `disc`, but the square around it need not be flat."""
        r = max(round(radius * self.scale), 1)
        left, top = round(x * self.scale) - r, round(y * self.scale) - r
        area = self.pixels[top : min(top + 2 * r, self.limit), left : left + 2 * r]
        cover = disc_mask(r)[: len(area), :, None] / np.float32(255)
        area[:] = area * (1 - cover) + np.frombuffer(colour, np.uint8) * cover + 0.5

    def icon(self, name: str, x: float, y: float, colour: Colour, side: float = 24) -> None:
        self._centred(icon_mask(name, round(side * self.scale)), x, y, colour)

    def text(
        self,
        text: str,
        x: float,
        y: float,
        size: float,
        colour: Colour,
        room: float = WIDTH - 32,
        style: Literal["", "strong", "centred", "strong centred", "typed"] = "",
    ) -> float:
        """One line, whose middle is at `y`. Returns its width."""
        mask = self._line(text, size, room, style)
        left = round(x * self.scale) - mask.shape[1] // 2 * ("centred" in style)
        self._stamp(mask, left, round(y * self.scale) - mask.shape[0] // 2, colour)
        return mask.shape[1] / self.scale

    def width_of(self, text: str, size: float, room: float) -> float:
        return self._line(text, size, room, "").shape[1] / self.scale

    def dim(self) -> None:
        self.pixels >>= 1

    def _line(self, text: str, size: float, room: float, style: str) -> Pixels:
        font, scale = self._fonts["strong" in style], self.scale
        return line_mask(text, font, round(size * scale), round(room * scale), style == "typed")

    def _fill(self, left: int, top: int, right: int, bottom: int, colour: Colour) -> None:
        if left < right:  # NumPy copies whole rows far faster than it repeats three bytes
            row = np.frombuffer(colour * (right - left), np.uint8).reshape(-1, 3)
            self.pixels[top : min(bottom, self.limit), left:right] = row

    def _centred(self, mask: Pixels, x: float, y: float, colour: Colour) -> None:
        half = mask.shape[0] // 2
        self._stamp(mask, round(x * self.scale) - half, round(y * self.scale) - half, colour)

    def _stamp(self, mask: Pixels, left: int, top: int, colour: Colour) -> None:
        left, top = max(left, 0), max(top, 0)
        area = self.pixels[top : min(top + mask.shape[0], self.limit), left : left + mask.shape[1]]
        if area.size:
            height, width, _ = area.shape
            shades = _shades(area[height // 2, width // 2].tobytes(), colour)
            area[:] = shades.take(mask[:height, :width], axis=0)


@lru_cache(512)
def _shades(ground: Colour, ink: Colour) -> Pixels:
    """The colour for each coverage from 0 to 255."""
    return np.linspace([*ground], [*ink], 256).round().astype(np.uint8)
