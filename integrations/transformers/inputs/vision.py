"""Turning images into the tokens and pixel values of a vision-language model."""

import json
import os
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import transformers
from torch import Tensor
from transformers.models.auto.video_processing_auto import get_video_processor_config
from transformers.utils import VIDEO_PROCESSOR_NAME

from envhub.errors import ConfigError, DataError, ModelError, describe, suggestion
from envhub.images import Image
from envhub.integrations.transformers.inputs.patches import ProcessedImage

_QWEN = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe")
MODEL_TYPES = ("idefics3", *_QWEN)
"""The supported models. Their image tokens get causal attention, and `patches` can place them."""

_CACHED_IMAGES = 4_096
_CACHED_PIXELS = 32


class Vision:
    """A model's image processor, with conversions among three forms of a prompt's ids.

    The chat template writes one *placeholder* for each image. The model takes the *expanded* form,
    which has a block of ids in its place. In the *keyed* form, each id of that block is a `Patch`.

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
        self._cached_output = lru_cache(_CACHED_PIXELS)(self._run_processor)
        self.process = lru_cache(_CACHED_IMAGES)(self._process)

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
        ids, columns, pixels = self._run_processor(image, do_image_splitting=False)
        return ProcessedImage(image, ids, columns, lambda: pixels)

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
        ids, columns, _ = self._cached_output(image)
        return ProcessedImage(image, ids, columns, lambda: self._cached_output(image)[2])

    def _run_processor(
        self, image: Image, **tiling: bool
    ) -> tuple[list[int], int | None, dict[str, Tensor]]:
        """The image's ids, the number of columns in its grid, and its pixel tensors."""
        processor = self._processor
        images = [image.open()]
        try:
            if self.has_grids:
                pixels = dict(processor(images=images, return_tensors="pt"))
                _, rows, columns = (pixels["image_grid_thw"][0] // processor.merge_size).tolist()
                return [self.token] * rows * columns, columns, pixels
            text = str(processor.image_token)
            options = {"add_special_tokens": False} | tiling
            output = processor(text=[text], images=[images], return_tensors="pt", **options)
        except (ValueError, TypeError) as error:
            raise DataError(f"the model can't take the image: {describe(error)}") from error
        pixels = {name: value for name, value in output.items() if name.startswith("pixel_")}
        return output["input_ids"][0].tolist(), None, pixels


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
