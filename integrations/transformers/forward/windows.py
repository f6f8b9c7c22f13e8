"""Attention layers that see only recent tokens: sliding windows, and Llama 4's chunks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from transformers import PreTrainedModel

_SIZES = ("sliding_window", "attention_chunk_size")


class Window(NamedTuple):
    """The last `size` tokens or, if `is_chunk`, those since the last multiple of `size`."""

    size: int
    is_chunk: bool = False

    def starts(self, depths: NDArray[np.intp]) -> NDArray[np.intp]:
        """The depth of the first token that a token at each of `depths` sees."""
        return depths - (depths % self.size if self.is_chunk else self.size - 1)


def windows_of(model: PreTrainedModel) -> dict[int, Window]:
    """The window of each layer that has one, by the layer's index."""
    config = model.config.get_text_config()
    sliding, chunk = (getattr(config, name, None) for name in _SIZES)
    if not (sliding or chunk):
        return {}
    default = "sliding_attention" if sliding else "chunked_attention"
    kinds = getattr(config, "layer_types", None) or [default] * config.num_hidden_layers
    windows = {}
    for layer, kind in enumerate(kinds):
        if sliding and "sliding" in kind:
            windows[layer] = Window(sliding)
        elif chunk and "chunked" in kind:
            windows[layer] = Window(chunk, is_chunk=True)
    return windows


@contextmanager
def windows_narrowed(model: PreTrainedModel, size: int) -> Iterator[None]:
    """A context in which the model's config gives every window `size` tokens."""
    config = model.config.get_text_config()
    sizes = {name: getattr(config, name) for name in _SIZES if getattr(config, name, None)}
    config.update(dict.fromkeys(sizes, size))
    try:
        yield
    finally:
        config.update(sizes)
