"""Line icons on a grid of 24, as coverage masks."""

import math
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw

from envhub.gui.env import Pixels

_OVERSAMPLING = 4


def _star(points: int, outer: float, inner: float, flat: int = 1) -> str:
    """A star's outline. Each `flat` corners in a row have the same radius, which makes a cog."""
    corners = 2 * flat * points
    polar = (((outer, inner)[n // flat % 2], math.tau * n / corners) for n in range(corners + 1))
    return " ".join(f"{12 + r * math.sin(a):.2f} {12 - r * math.cos(a):.2f}" for r, a in polar)


_BELL = "4 17 6 14 6 9 8 5.5 12 4 16 5.5 18 9 18 14 20 17 4 17; 10.5 20.5 13.5 20.5"

# Strokes are separated by semicolons. Three numbers are a circle, and more are a line's points.
_STROKES = {
    "back": "20 12 4 12; 11 5 4 12 11 19",
    "battery": "7 5 17 5 17 21 7 21 7 5; 10.5 3 13.5 3; 10 13 14 13; 10 17 14 17",
    "bell": _BELL,
    "bin": "4 6 20 6; 6 6 7 21 17 21 18 6; 9 6 9 3 15 3 15 6; 10 10 10 17; 14 10 14 17",
    "box": "3 4 21 4 21 9 3 9 3 4; 5 9 5 20 19 20 19 9; 10 13 14 13",
    "calendar": "4 5 20 5 20 21 4 21 4 5; 4 10 20 10; 8 3 8 6; 16 3 16 6; 15 16 1.5",
    "cart": "2 4 5 4 8 16 19 16 21 7 6 7; 9 20 1.5; 18 20 1.5",
    "case": "3 8 21 8 21 20 3 20 3 8; 9 8 9 4 15 4 15 8",
    "clock": "12 12 10; 12 7 12 12 16 14",
    "close": "6 6 18 18; 18 6 6 18",
    "contacts": "12 8 4.5; 4 20 5 17 8 15 16 15 19 17 20 20 4 20",
    "display": f"12 12 4; {_star(8, 10, 7.5)}",
    "info": "12 12 10; 12 11 12 17; 12 7.4 12 7.6",
    "mail": "3 5 21 5 21 19 3 19 3 5; 3 6 12 13 21 6",
    "menu": "4 6 20 6; 4 12 20 12; 4 18 20 18",
    "messages": "3 4 21 4 21 17 8 17 3 21 3 4; 7 9 17 9; 7 13 13 13",
    "muted": f"{_BELL}; 3 3 21 21",
    "network": "12 12 10; 3 12 21 12; 12 3 9 7 8 12 9 17 12 21 15 17 16 12 15 7 12 3",
    "notes": "5 3 15 3 19 7 19 21 5 21 5 3; 9 11 15 11; 9 16 15 16",
    "pencil": "4 20 5 15 16 4 20 8 9 19 4 20; 13.5 6.5 17.5 10.5",
    "phone": "7 2.5 17 2.5 17 21.5 7 21.5 7 2.5; 11 18 13 18",
    "pin": "12 22 6 13 5 9 7 4.5 12 2.5 17 4.5 19 9 18 13 12 22; 12 9.5 3",
    "plus": "12 5 12 19; 5 12 19 12",
    "send": "3 4 22 12 3 20 6 12 3 4; 6 12 13 12",
    "settings": f"12 12 3.8; {_star(6, 10, 7.2, flat=2)}",
    "shop": "5 8 19 8 20 21 4 21 5 8; 9 11 9 5 10.5 3 13.5 3 15 5 15 11",
    "signal": "5 19 5 17; 10 19 10 13; 15 19 15 9; 20 19 20 5",
    "sound": "3 9 7 9 12 5 12 19 7 15 3 15 3 9; 16 9 17 12 16 15; 19 6 21 12 19 18",
    "star": _star(5, 10, 4.6),
    "wifi": "12 20 2 8 7 5 12 4 17 5 22 8 12 20; 7 13 12 11.5 17 13",
}


@lru_cache(256)
def icon_mask(name: str, side: int) -> Pixels:
    unit = side * _OVERSAMPLING / 24
    image = Image.new("L", (side * _OVERSAMPLING,) * 2)
    draw = ImageDraw.Draw(image)
    width = max(round(1.9 * unit), 1)
    for stroke in _STROKES[name].split(";"):
        numbers = [float(number) * unit for number in stroke.split()]
        if len(numbers) == 3:
            draw.circle(numbers[:2], numbers[2], outline=255, width=width)
            continue
        draw.line(numbers, 255, width)
        for point in zip(numbers[::2], numbers[1::2], strict=True):
            draw.circle(point, width / 2 - 0.5, 255)
    return np.asarray(image.reduce(_OVERSAMPLING))


@lru_cache(128)
def disc_mask(radius: int) -> Pixels:
    side = 2 * radius * _OVERSAMPLING
    image = Image.new("L", (side, side))
    ImageDraw.Draw(image).ellipse((0, 0, side - 1, side - 1), 255)
    return np.asarray(image.reduce(_OVERSAMPLING))


def corner_mask(radius: int, is_right: bool, is_low: bool) -> Pixels:
    """A quarter of a disc."""
    half = disc_mask(radius)[radius:] if is_low else disc_mask(radius)[:radius]
    return half[:, radius:] if is_right else half[:, :radius]
