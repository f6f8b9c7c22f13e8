"""The stack of layers in a model."""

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
    """The highest layer whose output depends on no weight that is trained, if there is one."""
    frozen: list[bool] = []

    def note(module: object, inputs: object, output: object) -> None:
        frozen.append(isinstance(output, Tensor) and not output.requires_grad)

    with ExitStack() as hooks:
        for layer in decoder_layers(model):
            hooks.enter_context(layer.register_forward_hook(note))
        model(**model_inputs(model, (0,)), use_cache=False)
    count = [*frozen, False].index(False)
    return count - 1 if count else None


@contextmanager
def forward_replaced(layers: Sequence[nn.Module], forward: Callable[..., Tensor]) -> Iterator[None]:
    """Meanwhile a call of any of these runs `forward`, between the layer's own hooks."""
    earlier = [vars(layer).get("forward") for layer in layers]
    for layer in layers:
        layer.forward = forward
    try:
        yield
    finally:
        for layer, own in zip(layers, earlier, strict=True):
            del layer.forward
            if own:
                layer.forward = own
