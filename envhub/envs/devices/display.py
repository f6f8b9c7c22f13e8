"""A device's screen, as it appears in observations of one fixed size."""

import io
from typing import NamedTuple

import numpy as np
import PIL.Image

from envhub.errors import DataError, check_count, describe
from envhub.gui import Action, BadAction
from envhub.gui.env import Pixels
from envhub.gui.geometry import Size, is_on_screen, rescaled, to_pixel
from envhub.gui.screen import ViewNode


class Display(NamedTuple):
    """A screen that is turned, or has another shape, keeps its proportions in the top left corner.

    Attributes:
        device: The screen's size, as it is turned now.
        size: That of observations.
    """

    device: Size
    size: Size

    @property
    def filled(self) -> Size:
        """The part of an observation that shows the screen."""
        (width, height) = self.device
        whole = self.size
        if abs(height * whole[0] / width - whole[1]) < 1:
            return whole
        scale = min(whole[0] / width, whole[1] / height)
        return round(width * scale), round(height * scale)

    def for_device(self, action: Action) -> Action:
        if not is_on_screen(action, self.filled):
            raise BadAction("the point is outside the {} x {} screen".format(*self.filled))
        return rescaled(action, self.filled, self.device)

    def node(self, node: ViewNode) -> ViewNode:
        if self.device == self.size:
            return node
        left, top, right, bottom = map(to_pixel, node.bounds, self.filled * 2, self.device * 2)
        children = tuple(map(self.node, node.children))
        return node._replace(bounds=(left, top, right, bottom), children=children)

    def pixels(self, picture: PIL.Image.Image) -> Pixels:
        scaled = picture.resize(self.filled, PIL.Image.Resampling.LANCZOS)
        return np.array(scaled.crop((0, 0, *self.size)))  # which pads with black


def size_at(width: int | None, device: Size) -> Size:
    if width is None:
        return device
    check_count("width", width, 64, 8192)
    return width, round(device[1] * width / device[0])


def read_screenshot(png: bytes) -> PIL.Image.Image:
    try:
        return PIL.Image.open(io.BytesIO(png), formats=["PNG"]).convert("RGB")
    except (OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError) as error:
        raise DataError(f"can't read the screenshot: {describe(error)}") from error
