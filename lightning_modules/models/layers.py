"""Saving time or memory in the backward pass, layer by layer."""

from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from envhub.integrations.transformers.forward.layers import decoder_layers


def freeze(model: PreTrainedModel, embeddings: bool, layers: float) -> None:
    """Stop training the input and output embeddings, if asked, and the lowest share of layers."""
    if embeddings:
        model.get_input_embeddings().requires_grad_(False)
        model.get_output_embeddings().requires_grad_(False)
    stack = decoder_layers(model)
    stack[: int(layers * len(stack))].requires_grad_(False)


def freeze_vision(model: PreTrainedModel) -> None:
    """Stop training everything but the language model: the image encoder and its projector."""
    language = {*model.get_decoder().parameters(), *model.get_output_embeddings().parameters()}
    for weight in set(model.parameters()) - language:
        weight.requires_grad_(False)


def checkpoint_layers(model: PreTrainedModel) -> None:
    """Compute each layer again in the backward pass, instead of keeping its activations.

    The model's own switch acts only in training mode, which would turn dropout on.
    """
    for layer in decoder_layers(model):
        layer.forward = partial(_recomputed, layer)


def _recomputed(layer: nn.Module, *args: Any, **kwargs: Any) -> Any:
    forward = partial(type(layer).forward, layer, **kwargs)
    if not torch.is_grad_enabled():
        return forward(*args)
    return checkpoint(forward, *args, use_reentrant=False)
