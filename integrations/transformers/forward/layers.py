"""Finding a model's decoder layers, how they are divided, and replacing what a layer computes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from envhub.integrations.transformers.inputs.patches import model_inputs


class PassLayout(NamedTuple):
    """What a rank's forward pass works with, where sharding makes that differ from the config.

    Attributes:
        dtype: The precision of the weights while they are in use.
        head_shares: How many ranks divide the attention heads among them.
        has_head: Whether the LM head is here. On a pipeline's earlier stages, there are no logits.
    """

    dtype: torch.dtype
    head_shares: int = 1
    has_head: bool = True


def pass_layout(model: PreTrainedModel) -> PassLayout:
    """The layout that a strategy has put into `model.pass_layout`, or else the plain one."""
    return getattr(model, "pass_layout", None) or PassLayout(model.dtype)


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
