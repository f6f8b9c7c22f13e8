"""A device's screen, as it appears in observations of one fixed size."""

import io
from typing import NamedTuple

import numpy as np
import PIL.Image

from envhub.errors import DataError, describe
from envhub.gui import Action
from envhub.gui.env import Pixels
from envhub.gui.geometry import Size, check_on_screen, rescaled, to_pixel
from envhub.gui.screen import ViewNode


class Display(NamedTuple):
    """Converts between a screen of the size `device` and observations of the size `size`.

    A screen that is rotated, or has another shape, keeps its proportions in the top left corner.
    """

    device: Size
    size: Size

    @property
    def filled(self) -> Size:
        """The part of an observation that shows the screen."""
        width, height = self.device
        if abs(height * self.size[0] / width - self.size[1]) < 1:
            return self.size
        scale = min(self.size[0] / width, self.size[1] / height)
        return round(width * scale), round(height * scale)

    def for_device(self, action: Action) -> Action:
        check_on_screen(action, self.filled)
        return rescaled(action, self.filled, self.device)

    def node(self, node: ViewNode) -> ViewNode:
        if self.device == self.size:
            return node
        left, top, right, bottom = map(to_pixel, node.bounds, self.filled * 2, self.device * 2)
        children = tuple(map(self.node, node.children))
        return node._replace(bounds=(left, top, right, bottom), children=children)

    def pixels(self, image: PIL.Image.Image) -> Pixels:
        scaled = image.resize(self.filled, PIL.Image.Resampling.LANCZOS)
        return np.array(scaled.crop((0, 0, *self.size)))  # which pads with black


def read_screenshot(png: bytes) -> PIL.Image.Image:
    try:
        return PIL.Image.open(io.BytesIO(png), formats=["PNG"]).convert("RGB")
    except (OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError) as error:
        raise DataError(f"can't read the screenshot: {describe(error)}") from error
