"""Drawing a grid as an image."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Color = tuple[int, int, int]

CELL_PIXELS = 32
PLAYER_COLOR = (30, 70, 190)


class Tile(NamedTuple):
    """How a cell shows: its letter on the map, its word in the local view, and its colors."""

    letter: str
    word: str
    ground: Color
    disc: Color | None = None
    square: Color | None = None


def draw(rows: Sequence[Sequence[Tile]]) -> NDArray[np.uint8]:
    """The RGB image of a grid of tiles."""
    return np.vstack([np.hstack([_pixels(tile) for tile in row]) for row in rows])


@cache
def _pixels(tile: Tile) -> NDArray[np.uint8]:
    y, x = np.abs(np.mgrid[:CELL_PIXELS, :CELL_PIXELS] / (CELL_PIXELS - 1) - 0.5)
    pixels = np.full((CELL_PIXELS, CELL_PIXELS, 3), tile.ground, np.uint8)
    pixels[np.maximum(x, y) == 0.5] = [0.85 * channel for channel in tile.ground]
    if tile.square:
        pixels[np.maximum(x, y) < 0.34] = tile.square
    if tile.disc:
        pixels[np.hypot(x, y) < 0.33] = tile.disc
    return pixels
