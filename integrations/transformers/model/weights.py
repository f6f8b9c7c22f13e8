"""Reading a model's weights whole, even if each rank holds only a shard of them."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from envhub.errors import ConfigError
from envhub.integrations.transformers.model.roles import roles_of

Module = TypeVar("Module", bound=nn.Module)

Gather = Callable[[Sequence[nn.Parameter]], AbstractContextManager[object]]
"""Returns a context in which those sharded parameters are whole. All ranks enter it together."""

_ADAPTER = "default"  # peft's name for a model's only adapter


def named_weights(model: nn.Module, gather: Gather | None) -> Iterator[tuple[str, Tensor]]:
    """Each parameter of `model` by its name. It is a copy only if it had to be gathered."""
    for name, weight in model.named_parameters():
        with gather([weight]) if gather else nullcontext():
            whole = weight.detach().clone() if gather else weight.detach()
        yield name, whole


def merged_weights(
    model: nn.Module, gather: Gather | None, dtype: torch.dtype
) -> Iterator[tuple[str, Tensor]]:
    """The weights with any adapters merged in, by the names that they have without adapters."""
    if roles_of(model):
        raise ConfigError("adapters for roles can't be merged for vLLM: use the default sampler")
    for name, weight in model.named_parameters():
        if "lora_" in name:
            continue
        path, is_adapted, leaf = name.partition(".base_layer")
        layer: Any = model.get_submodule(path) if is_adapted and leaf == ".weight" else None
        parts = list(layer.parameters()) if layer else [weight]
        with (
            torch.no_grad(),
            torch.autocast(weight.device.type, enabled=False),
            gather(parts) if gather else nullcontext(),
        ):
            merged = weight.detach()
            if layer:
                merged = merged.float() + layer.get_delta_weight(_ADAPTER).float()
            merged = merged.to(dtype, copy=gather is not None)
        yield path + leaf, merged


def with_weights(model: Module, weights: Sequence[Tensor]) -> Module:
    """A copy of `model` for inference that uses `weights`, in the order of its parameters."""
    replacements = {
        id(old): nn.Parameter(new.detach(), requires_grad=False)
        for old, new in zip(model.parameters(), weights, strict=True)
    }
    return copy.deepcopy(model, memo=replacements).eval()
