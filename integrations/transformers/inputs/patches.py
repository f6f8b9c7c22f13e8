"""Image tokens, in a form that KV caches and prefix trees can use as keys.

A model gives all images the same placeholder ids. Here each token of each image is a `Patch`: an
integer of its own that also refers to the image. So code that compares tokens tells images apart,
and a row of tokens brings its pixels along.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from transformers import PreTrainedModel

from envhub.images import Image

PositionId = int | tuple[int, int, int]
"""A token's position id. In Qwen-VL (M-RoPE), an image token has three: time, row and column."""

_FIRST_PATCH = 1 << 32  # above every token id
_INDEX_BITS = 24
_THREADS = 8


class ProcessedImage:
    """An image as one model takes it.

    Attributes:
        ids: The token ids that stand for it in a prompt.
        first: The value of its first `Patch`.
        columns: The width of its grid of tokens, if the model gives them grid positions.
        pixels: Returns the image processor's tensors, which are too large to keep for every image.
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
        self.first = _FIRST_PATCH + (int(image.digest[:32], 16) << _INDEX_BITS)

    @cached_property
    def patches(self) -> tuple["Patch", ...]:
        """A `Patch` for each of `ids`."""
        return tuple(Patch(self.first, self, index) for index in range(len(self.ids)))


class Patch(int):
    """Token number `index` of an `image`."""

    image: ProcessedImage
    index: int

    def __new__(cls, first: int, image: ProcessedImage, index: int) -> Self:
        patch = super().__new__(cls, first + index)
        patch.image = image
        patch.index = index
        return patch


def has_images(tokens: Sequence[int]) -> bool:
    return max(tokens) >= _FIRST_PATCH


def has_grids(tokens: Sequence[int]) -> bool:
    """Whether any token has a grid position, so that positions are not simply 0, 1, 2 and so on."""
    highest = max(tokens)
    return isinstance(highest, Patch) and highest.image.columns is not None


def is_inside_image(token: int) -> bool:
    """Whether `token` continues an image. A forward pass takes only whole images."""
    return isinstance(token, Patch) and token.index > 0


def position_after(previous: PositionId, token: int) -> PositionId:
    """The position of `token`, given that of the token before it (-1 for the first token)."""
    start = (max(previous) if isinstance(previous, tuple) else previous) + 1
    if not (isinstance(token, Patch) and token.image.columns):
        return start
    if token.index and isinstance(previous, tuple):
        start = previous[0]  # all tokens of an image have the same time
    row, column = divmod(token.index, token.image.columns)
    return start, start + row, start + column


def model_inputs(
    model: PreTrainedModel, tokens: Sequence[int], positions: Sequence[PositionId] | None = None
) -> dict[str, Any]:
    """The arguments of `model.forward` for one row. Without `positions`, the model derives them."""
    images = []
    if has_images(tokens):
        images = [t.image for t in tokens if isinstance(t, Patch) and t.index == 0]
        tokens = [t.image.ids[t.index] if isinstance(t, Patch) else t for t in tokens]
    inputs = {"input_ids": torch.tensor([tokens])}
    if images:
        pixels = _pixels_of(images)
        axis = 1 if pixels[0]["pixel_values"].ndim == 5 else 0  # [1, tiles, colors, height, width]
        inputs |= {name: torch.cat([each[name] for each in pixels], axis) for name in pixels[0]}
    if positions is None:
        if images and images[0].columns:
            inputs["mm_token_type_ids"] = (inputs["input_ids"] == images[0].ids[0]).int()
    elif tuple in map(type, positions):
        triples = [p if isinstance(p, tuple) else (p, p, p) for p in positions]
        inputs["position_ids"] = torch.tensor(triples).T[:, None]  # [3, 1, tokens]
    else:
        inputs["position_ids"] = torch.tensor([positions])
    return {name: value.to(model.device) for name, value in inputs.items()}


def _pixels_of(images: Sequence[ProcessedImage]) -> list[Mapping[str, Tensor]]:
    """Each image's tensors. Decoding and resizing release the GIL, so they run in threads."""
    distinct = {image.first: image for image in images}
    with ThreadPoolExecutor(_THREADS) as pool:
        prepared = {first: pool.submit(image.pixels) for first, image in distinct.items()}
    return [prepared[image.first].result() for image in images]
