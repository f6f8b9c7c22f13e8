"""Finding a model's decoder layers, and replacing what a layer computes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from envhub.integrations.transformers.inputs.patches import model_inputs


def decoder_layers(model: PreTrainedModel) -> nn.ModuleList:
    stacks = (m for m in model.get_decoder().modules() if isinstance(m, nn.ModuleList))
    return next(stacks, nn.ModuleList())  # the outermost, under whatever name


@torch.enable_grad()
def last_frozen_layer(model: PreTrainedModel) -> int | None:
    """The index of the highest layer whose output depends on no trained weight, if any."""
    frozen: list[bool] = []

    def record(module: object, inputs: object, output: object) -> None:
        frozen.append(isinstance(output, Tensor) and not output.requires_grad)

    with ExitStack() as hooks:
        for layer in decoder_layers(model):
            hooks.enter_context(layer.register_forward_hook(record))
        model(**model_inputs(model, (0,)), use_cache=False)
    count = [*frozen, False].index(False)
    return count - 1 if count else None


@contextmanager
def forward_replaced(layers: Sequence[nn.Module], forward: Callable[..., Tensor]) -> Iterator[None]:
    """A context in which a call of any of `layers` runs `forward`, between the layer's hooks."""
    overrides = [vars(layer).get("forward") for layer in layers]
    for layer in layers:
        layer.forward = forward
    try:
        yield
    finally:
        for layer, override in zip(layers, overrides, strict=True):
            del layer.forward
            if override:
                layer.forward = override
