"""Reading a model's weights whole, also where each rank holds only a shard of them."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

import torch
from torch import Tensor, nn

from envhub.errors import ConfigError
from envhub.integrations.transformers.model.roles import roles_of

Module = TypeVar("Module", bound=nn.Module)

Gather = Callable[[Sequence[nn.Parameter]], AbstractContextManager[object]]
"""Within it, these parameters are whole. All ranks enter it together."""

_ADAPTER = "default"  # peft's name for a model's only one


def own_weights(model: nn.Module, gather: Gather | None) -> Iterator[tuple[str, Tensor]]:
    """Each parameter once, by its name in `model`."""
    for name, weight in model.named_parameters():
        if gather is None:
            yield name, weight.detach()
        else:
            with gather([weight]):
                whole = weight.detach().clone()
            yield name, whole


def merged_weights(
    model: nn.Module, gather: Gather | None, dtype: torch.dtype
) -> Iterator[tuple[str, Tensor]]:
    """Those of a model without adapters that computes the same, under the names of its files."""
    if roles_of(model):
        raise ConfigError("adapters for roles can't be merged for vLLM: use the default sampler")
    for name, weight in model.named_parameters():
        if "lora_" in name:
            continue
        path, adapted, leaf = name.partition(".base_layer")
        layer = model.get_submodule(path) if adapted and leaf == ".weight" else None
        with torch.no_grad(), torch.autocast(weight.device.type, enabled=False):
            if gather is None:
                whole = _merge(weight, layer).to(dtype)
            else:
                with gather([weight] if layer is None else [*layer.parameters()]):
                    whole = _merge(weight, layer).to(dtype, copy=True)
        yield path + leaf, whole


def with_weights(model: Module, weights: Sequence[Tensor]) -> Module:
    """A copy of `model` for inference that uses `weights`, in the order of its parameters."""
    stand_ins = {
        id(old): nn.Parameter(new.detach(), requires_grad=False)
        for old, new in zip(model.parameters(), weights, strict=True)
    }
    return copy.deepcopy(model, stand_ins).eval()


def _merge(weight: Tensor, layer: nn.Module | None) -> Tensor:
    if layer is None:
        return weight.detach()
    delta: Tensor = layer.get_delta_weight(_ADAPTER)  # type: ignore[operator]
    return weight.float() + delta.float()
