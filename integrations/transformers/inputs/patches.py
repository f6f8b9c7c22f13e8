"""The tokens that stand for a picture, in sequences that caches and trees can be keyed on.

All pictures have the same placeholder ids. A `Patch` is a number of its own for each place in each
picture, so whatever compares tokens tells pictures apart, and a row of tokens brings its pixels.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor
from transformers import PreTrainedModel

from envhub.images import Image

Place = int | tuple[int, int, int]
"""A token's position. Qwen-VL gives a picture's tokens three: time, row and column."""

_FIRST_KEY = 1 << 32
_INDEX_BITS = 24


class Picture:
    """An image as one model takes it.

    Attributes:
        ids: The tokens that stand for it, and `patches` their keys.
        columns: The width of its grid of tokens, where they have positions in one.
    """

    def __init__(
        self,
        image: Image,
        ids: Sequence[int],
        columns: int | None,
        pixels: Callable[[], Mapping[str, Tensor]],
    ) -> None:
        self.ids = tuple(ids)
        self.columns = columns
        self.pixels = pixels
        first = _FIRST_KEY + (int(image.digest[:32], 16) << _INDEX_BITS)
        self.patches = tuple(Patch(first, self, index) for index in range(len(ids)))


class Patch(int):
    """Token number `index` of a `picture`."""

    picture: Picture
    index: int

    def __new__(cls, first: int, picture: Picture, index: int) -> Self:
        patch = super().__new__(cls, first + index)
        patch.picture = picture
        patch.index = index
        return patch


def has_pictures(tokens: Sequence[int]) -> bool:
    return max(tokens) >= _FIRST_KEY


def has_grids(tokens: Sequence[int]) -> bool:
    """Whether positions differ from the count of tokens before."""
    return isinstance(last := max(tokens), Patch) and last.picture.columns is not None


def is_within_picture(token: int) -> bool:
    """A pass through a model can't start here, since it takes pictures whole."""
    return isinstance(token, Patch) and token.index > 0


def place_after(before: Place, token: int) -> Place:
    """The position of `token`, given that of the token before it, or -1."""
    start = (max(before) if isinstance(before, tuple) else before) + 1
    if not (isinstance(token, Patch) and token.picture.columns):
        return start
    start = before[0] if token.index and isinstance(before, tuple) else start
    row, column = divmod(token.index, token.picture.columns)
    return start, start + row, start + column


def model_inputs(
    model: PreTrainedModel, tokens: Sequence[int], places: Sequence[Place] | None = None
) -> dict[str, Any]:
    """The arguments for one row. Without `places`, the model works positions out itself."""
    pictures = []
    if has_pictures(tokens):
        pictures = [t.picture for t in tokens if isinstance(t, Patch) and not t.index]
        tokens = [t.picture.ids[t.index] if isinstance(t, Patch) else t for t in tokens]
    inputs = {"input_ids": torch.tensor([tokens])}
    if pictures:
        pixels = [picture.pixels() for picture in pictures]
        axis = int(pixels[0]["pixel_values"].ndim == 5)  # [1, tiles, colours, height, width]
        inputs |= {name: torch.cat([own[name] for own in pixels], axis) for name in pixels[0]}
    if places is None:
        if pictures and pictures[0].columns:
            inputs["mm_token_type_ids"] = (inputs["input_ids"] == pictures[0].ids[0]).int()
    elif tuple in map(type, places):
        triples = [place if isinstance(place, tuple) else (place,) * 3 for place in places]
        inputs["position_ids"] = torch.tensor(triples).T[:, None]
    else:
        inputs["position_ids"] = torch.tensor([places])
    return {name: value.to(model.device) for name, value in inputs.items()}
