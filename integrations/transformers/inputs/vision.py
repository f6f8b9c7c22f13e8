"""How a vision-language model is shown pictures."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any, Self

import numpy as np
import transformers
from torch import Tensor

from envhub.errors import ConfigError, DataError, ModelError, describe, suggestion
from envhub.images import Image
from envhub.integrations.transformers.inputs.patches import Picture

_QWEN = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe")
MODEL_TYPES = ("idefics3", *_QWEN)
"""Those whose pictures get causal attention, and positions that `patches` knows."""

_PICTURES_KEPT = 4_096
_PIXELS_KEPT = 32


class Vision:
    """A prompt's text has one placeholder for each picture, which then becomes a block of tokens.

    Args:
        processor: The model's processor. For Qwen only that of images, as the rest needs
            torchvision.
        token: The placeholder's id.
        settings: What `processor` was loaded with, in the place of the model's own.
    """

    def __init__(
        self, processor: Any, token: int, settings: Mapping[str, Any] | None = None
    ) -> None:
        self._processor = processor
        self.token = token
        self.settings = dict(settings or {})
        self.has_grids = not hasattr(processor, "tokenizer")
        self._prepared = lru_cache(_PIXELS_KEPT)(self._prepare)
        self.picture = lru_cache(_PICTURES_KEPT)(self._picture)

    @classmethod
    def load(cls, source: str, config: Any, settings: Mapping[str, Any]) -> Self:
        is_qwen = config.model_type in _QWEN
        auto: Any = transformers.AutoImageProcessor if is_qwen else transformers.AutoProcessor
        processor = auto.from_pretrained(source, trust_remote_code=False, **settings)
        known = getattr(processor, "image_processor", processor).valid_kwargs.__annotations__
        for name in settings.keys() - known.keys():
            hint = suggestion(name, known)
            raise ConfigError(f"images: the model's image processor has no {name!r}.{hint}")
        return cls(processor, config.image_token_id, settings)

    def save(self, folder: str | os.PathLike[str]) -> None:
        self._processor.save_pretrained(folder)

    @cached_property
    def blank(self) -> Picture:
        """As small as can be, for a pass that must have some picture."""
        image = Image.of(np.arange(64 * 96 * 3, dtype=np.uint8).reshape(64, 96, 3))
        prepared = self._prepare(image, do_image_splitting=False)
        return Picture(image, *prepared[:2], lambda: prepared[2])

    def expand(self, ids: Sequence[int], images: Sequence[Image]) -> tuple[int, ...]:
        """From placeholders to the ids that the model takes."""
        if (count := ids.count(self.token)) != len(images):
            raise ModelError(f"the chat template shows {count} of {len(images)} pictures")
        blocks = (self.picture(image).ids for image in images)
        return tuple(t for token in ids for t in (next(blocks) if token == self.token else [token]))

    def collapse(self, ids: Sequence[int], images: Sequence[Image]) -> tuple[int, ...]:
        """The inverse."""
        return self._swap(ids, images, keyed=False)

    def keyed(self, ids: Sequence[int], images: Sequence[Image]) -> tuple[int, ...]:
        """With a `Patch` for each token of a picture."""
        return self._swap(ids, images, keyed=True)

    def _swap(self, ids: Sequence[int], images: Sequence[Image], keyed: bool) -> tuple[int, ...]:
        swapped = list[int]()
        end = 0
        for picture in map(self.picture, images):
            is_left = self.token in ids[end:]
            start = ids.index(self.token, end) - picture.ids.index(self.token) if is_left else end
            if tuple(ids[start : start + len(picture.ids)]) != picture.ids:
                raise ModelError("a turn's pictures don't fit its tokens: has `images` changed?")
            swapped += (*ids[end:start], *(picture.patches if keyed else [self.token]))
            end = start + len(picture.ids)
        return (*swapped, *ids[end:])

    def _picture(self, image: Image) -> Picture:
        ids, columns, _ = self._prepared(image)
        return Picture(image, ids, columns, partial(self._pixels, image))

    def _pixels(self, image: Image) -> Mapping[str, Tensor]:
        return self._prepared(image)[2]

    def _prepare(
        self, image: Image, **tiling: bool
    ) -> tuple[list[int], int | None, dict[str, Tensor]]:
        """Its ids, the columns of its grid, and its tensors."""
        processor = self._processor
        images = [image.open()]
        try:
            if self.has_grids:
                pixels = dict(processor(images=images, return_tensors="pt"))
                _, rows, columns = (pixels["image_grid_thw"][0] // processor.merge_size).tolist()
                return [self.token] * rows * columns, columns, pixels
            text = str(processor.image_token)
            options = {"add_special_tokens": False} | tiling
            found = processor(text=[text], images=[images], return_tensors="pt", **options)
        except (ValueError, TypeError) as error:
            raise DataError(f"the model can't take the picture: {describe(error)}") from error
        pixels = {name: value for name, value in found.items() if name.startswith("pixel_")}
        return found["input_ids"][0].tolist(), None, pixels
