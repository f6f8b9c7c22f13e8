"""Turning images into the tokens and pixel values of a vision-language model."""

import json
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import PIL.Image
import transformers
from transformers.models.auto.video_processing_auto import get_video_processor_config
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize
from transformers.utils import VIDEO_PROCESSOR_NAME

from envhub.errors import ConfigError, DataError, ModelError, describe, suggestion
from envhub.images import Image
from envhub.integrations.transformers.inputs.patches import ProcessedImage
from envhub.integrations.transformers.inputs.pixel_cache import PixelCache, Pixels

_QWEN = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe")
MODEL_TYPES = ("idefics3", *_QWEN)
"""The supported models. Their image tokens get causal attention, and `patches` can place them."""

_CACHED_IMAGES = 1_024


class Vision:
    """A model's image processor, with conversions among three forms of a prompt's ids.

    The chat template writes one *placeholder* for each image. The model takes the *expanded* form,
    which has a block of ids in its place. In the *keyed* form, each id of that block is a `Patch`.
    An image's ids follow from its size. Its pixels are prepared only for a forward pass.

    Args:
        processor: The model's processor. For Qwen, only its image processor, since the rest needs
            torchvision.
        token: The placeholder's id.
        settings: The settings of `processor` that override the model's defaults.
    """

    def __init__(
        self, processor: Any, token: int, settings: Mapping[str, Any] | None = None
    ) -> None:
        self._processor = processor
        self.token = token
        self.settings = dict(settings or {})
        self._video_config: dict[str, Any] = {}
        self.has_grids = not hasattr(processor, "tokenizer")
        self._pixels = PixelCache(self._prepare)
        self._ids_of_tiles = lru_cache(_CACHED_IMAGES)(self._tile)
        self._tiling = threading.Lock()
        self.process = lru_cache(_CACHED_IMAGES)(self._process)
        self.check = lru_cache(_CACHED_IMAGES)(self._check)

    @classmethod
    def load(cls, source: str, config: Any, settings: Mapping[str, Any]) -> Self:
        is_qwen = config.model_type in _QWEN
        auto: Any = transformers.AutoImageProcessor if is_qwen else transformers.AutoProcessor
        processor = auto.from_pretrained(source, trust_remote_code=False, **settings)
        known = getattr(processor, "image_processor", processor).valid_kwargs.__annotations__
        for name in settings.keys() - known.keys():
            hint = suggestion(name, known)
            raise ConfigError(f"images: the model's image processor has no {name!r}.{hint}")
        vision = cls(processor, config.image_token_id, settings)
        if is_qwen:
            vision._video_config = _video_config(source, config.model_type, processor)
        return vision

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Save all that `AutoProcessor` and vLLM need, which for Qwen has a video processor."""
        self._processor.save_pretrained(folder)
        if self._video_config:
            text = json.dumps(self._video_config, indent=2, sort_keys=True)
            Path(folder, VIDEO_PROCESSOR_NAME).write_text(text + "\n", "utf-8")

    @cached_property
    def blank(self) -> ProcessedImage:
        """A very small image, for a forward pass that must run the image encoder."""
        image = Image.of(np.arange(64 * 96 * 3, dtype=np.uint8).reshape(64, 96, 3))
        tiling = {} if self.has_grids else {"do_image_splitting": False}
        pixels = self._prepare(image, **tiling)
        return ProcessedImage(image, *self._layout(image.size, **tiling), lambda: pixels)

    def expand(self, ids: Sequence[int], images: Sequence[Image]) -> tuple[int, ...]:
        """Replace each placeholder with its image's block of ids."""
        if (count := ids.count(self.token)) != len(images):
            raise ModelError(f"the chat template shows {count} of {len(images)} images")
        blocks = (self.process(image).ids for image in images)
        return tuple(t for token in ids for t in (next(blocks) if token == self.token else [token]))

    def collapse(self, ids: Sequence[int], images: Sequence[Image]) -> tuple[int, ...]:
        """Replace each image's block of ids with one placeholder."""
        return self._replace_blocks(ids, images, keyed=False)

    def keyed(self, ids: Sequence[int], images: Sequence[Image]) -> tuple[int, ...]:
        """Replace each image's block of ids with its patches."""
        return self._replace_blocks(ids, images, keyed=True)

    def _replace_blocks(
        self, ids: Sequence[int], images: Sequence[Image], keyed: bool
    ) -> tuple[int, ...]:
        replaced = list[int]()
        end = 0
        for image in map(self.process, images):
            start = end
            if self.token in ids[end:]:  # a block may begin with marker tokens
                start = ids.index(self.token, end) - image.ids.index(self.token)
            if tuple(ids[start : start + len(image.ids)]) != image.ids:
                raise ModelError("a turn's images don't fit its tokens: has `images` changed?")
            replaced += ids[end:start]
            replaced += image.patches if keyed else [self.token]
            end = start + len(image.ids)
        return (*replaced, *ids[end:])

    def _process(self, image: Image) -> ProcessedImage:
        return ProcessedImage(image, *self._layout(image.size), partial(self._pixels, image))

    def _check(self, image: Image) -> None:
        """Raise a `DataError` if the image is damaged. Its pixels are then ready for a pass."""
        self._pixels(image)

    def _layout(self, size: tuple[int, int], **tiling: bool) -> tuple[list[int], int | None]:
        """The ids of an image of this width and height, and the columns in its grid."""
        with _taking_an_image():
            if self.has_grids:
                rows, columns = self._grid(*size)
                return [self.token] * rows * columns, columns
            with self._tiling:  # so that threads don't all work out one size
                return self._ids_of_tiles(size, **tiling), None

    def _grid(self, width: int, height: int) -> tuple[int, int]:
        processor = self._processor
        side = processor.patch_size * processor.merge_size
        if processor.do_resize:
            limits = processor.size["shortest_edge"], processor.size["longest_edge"]
            height, width = smart_resize(height, width, side, *limits)
        return height // side, width // side

    def _tile(self, size: tuple[int, int], **tiling: bool) -> list[int]:
        """The ids of an empty image. Only the whole processor knows the marks between tiles."""
        text = [str(self._processor.image_token)]
        images = [[PIL.Image.new("RGB", size)]]
        output = self._processor(text=text, images=images, add_special_tokens=False, **tiling)
        return [int(token) for token in output["input_ids"][0]]

    def _prepare(self, image: Image, **tiling: bool) -> Pixels:
        processor = getattr(self._processor, "image_processor", self._processor)
        with _taking_an_image():
            return dict(processor(images=[image.open()], return_tensors="pt", **tiling))


@contextmanager
def _taking_an_image() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise DataError(f"the model can't take the image: {describe(error)}") from error


def _video_config(source: str, model_type: str, image_processor: Any) -> dict[str, Any]:
    """The settings of a Qwen model's video processor, which can't be loaded without torchvision.

    Where a folder names none, transformers infers Qwen2-VL's. That is wrong for Qwen3-VL.
    """
    saved: dict[str, Any] = get_video_processor_config(source)
    if "video_processor_type" in saved:
        return saved
    if not model_type.startswith("qwen3"):
        return {}
    shared = ("patch_size", "temporal_patch_size", "merge_size", "image_mean", "image_std")
    settings = {name: getattr(image_processor, name) for name in shared}
    return settings | {"video_processor_type": "Qwen3VLVideoProcessor"}
