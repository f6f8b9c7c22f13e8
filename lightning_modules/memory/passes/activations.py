"""The memory that one pack's forward and backward passes need, besides the weights."""

from typing import Any, NamedTuple

import torch
from transformers import PreTrainedModel

from envhub.lightning_modules.memory.passes.attention import mask_entries
from envhub.lightning_modules.memory.passes.layer_trace import LayerMemory
from envhub.lightning_modules.memory.strategies.sharding import FLOAT32
from envhub.lightning_modules.memory.weightless import takes_images
from envhub.lightning_modules.packing.logprobs import _GPU_ROWS

_BYTES_PER_LOGIT = 16  # four float32 tables: the log-probs, their gradient, and two for the entropy


class PassMemory(NamedTuple):
    """The bytes of one model's passes over a pack.

    Attributes:
        kept: The activations at the end of the forward pass.
        peak: The most activations during the backward pass through the layers.
        pictures: The pixels, and what the image encoder keeps.
        encoder: What one of the encoder's layers needs besides, while it runs.
        row: The hidden states between two layers.
    """

    kept: float
    peak: float
    pictures: float
    encoder: float
    row: float


class HeadMemory(NamedTuple):
    """The bytes that the head and the embeddings need in the backward pass.

    Attributes:
        logits: One chunk of logits, what is computed from them, and any cast of the head.
        gradient: The head's gradient. Each chunk adds one of its own to it.
    """

    logits: float
    gradient: float
    embedding_gradient: float


def pass_memory(
    model: PreTrainedModel,
    layers: list[LayerMemory],
    tokens: int,
    longest: int,
    dtype: torch.dtype,
    recomputes: bool,
) -> PassMemory:
    """The activations of a pass through `layers`, which are the model's or a stage's."""
    width: int = model.config.get_text_config().hidden_size
    row = tokens * width * model.dtype.itemsize
    below = 2 * row + mask_entries(model, tokens, longest) * dtype.itemsize
    peak = 0
    for layer in layers:
        peak = max(peak, below + layer.peak)
        below += min(row, layer.kept) if recomputes else layer.kept
    final_norm = tokens * width * FLOAT32 + 2 * row
    pictures, encoder = _picture_memory(model, tokens, dtype) if takes_images(model) else (0, 0)
    return PassMemory(below + final_norm, peak, pictures, encoder, row)


def head_memory(model: PreTrainedModel, tokens: int, dtype: torch.dtype) -> HeadMemory:
    """The memory of the head, if nearly every token of the pack was sampled."""
    head = model.get_output_embeddings().weight
    vocabulary, width = head.shape
    logits = _BYTES_PER_LOGIT * min(tokens, _GPU_ROWS) * vocabulary
    logits += 2 * tokens * width * head.element_size()  # the states, and their gradient
    logits += head.numel() * dtype.itemsize * (dtype != head.dtype)
    embedding: Any = model.get_input_embeddings().weight
    return HeadMemory(
        logits, head.nbytes * head.requires_grad, embedding.nbytes * embedding.requires_grad
    )


def _picture_memory(model: PreTrainedModel, tokens: int, dtype: torch.dtype) -> tuple[int, int]:
    """`pictures` and `encoder` of `PassMemory`, if every token of the pack is from a picture."""
    config: Any = model.config
    vision = config.vision_config
    side = getattr(vision, "spatial_merge_size", None) or config.scale_factor
    patches = tokens * side**2
    pixels = 3 * getattr(vision, "temporal_patch_size", 1) * vision.patch_size**2
    width = getattr(vision, "embed_dim", vision.hidden_size)
    inner = getattr(vision, "intermediate_size", None) or width * vision.mlp_ratio
    block = (4 * FLOAT32 + 8 * dtype.itemsize) * width + 2 * dtype.itemsize * inner
    language = {*model.get_decoder().parameters(), *model.get_output_embeddings().parameters()}
    is_trained = any(w.requires_grad for w in model.parameters() if w not in language)
    depth = getattr(vision, "depth", None) or vision.num_hidden_layers
    features = 1 + len(getattr(vision, "deepstack_visual_indexes", ()))
    outputs = features * tokens * config.get_text_config().hidden_size * model.dtype.itemsize
    kept = patches * (pixels * FLOAT32 + is_trained * (pixels * dtype.itemsize + depth * block))
    return kept + outputs, patches * block
