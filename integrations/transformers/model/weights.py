"""Reading a model's weights whole, even if each rank holds only a shard of them."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from envhub.errors import ConfigError
from envhub.integrations.transformers.model.roles import roles_of

Module = TypeVar("Module", bound=nn.Module)

Gather = Callable[[Tensor], Tensor]
"""Returns a whole copy of a sharded parameter. All ranks call it together."""

_ADAPTER = "default"  # peft's name for a model's only adapter


def named_weights(model: nn.Module, gather: Gather | None) -> Iterator[tuple[str, Tensor]]:
    """Each parameter of `model` by its name. It is a copy only if it had to be gathered."""
    for name, weight in model.named_parameters():
        yield name, gather(weight) if gather else weight.detach()


def merged_weights(
    model: nn.Module, gather: Gather | None, dtype: torch.dtype
) -> Iterator[tuple[str, Tensor]]:
    """The weights with any adapters merged in, by the names that they have without adapters."""
    if roles_of(model):
        raise ConfigError("adapters for roles can't be merged for vLLM: use the default sampler")
    whole = gather or Tensor.detach
    for name, weight in model.named_parameters():
        if "lora_" in name:
            continue
        path, is_adapted, leaf = name.partition(".base_layer")
        layer: Any = model.get_submodule(path) if is_adapted and leaf == ".weight" else None
        merged = whole(weight)
        if layer:
            merged = merged.float() + _adapter_change(layer, whole)
        yield path + leaf, merged.to(dtype)


def _adapter_change(layer: Any, whole: Gather) -> Tensor:
    """What a layer's adapter adds to its weight. peft's own method would read only shards."""
    if _ADAPTER in layer.lora_A:
        down = layer.lora_A[_ADAPTER].weight
        up = layer.lora_B[_ADAPTER].weight
    else:
        down = layer.lora_embedding_A[_ADAPTER]
        up = layer.lora_embedding_B[_ADAPTER]
    with torch.autocast(up.device.type, enabled=False):
        change: Tensor = whole(up).float() @ whole(down).float() * layer.scaling[_ADAPTER]
    is_transposed = _ADAPTER not in layer.lora_A or layer.fan_in_fan_out
    return change.T if is_transposed else change


def with_weights(model: Module, weights: Sequence[Tensor]) -> Module:
    """A copy of `model` for inference that uses `weights`, in the order of its parameters."""
    replacements = {
        id(old): nn.Parameter(new.detach(), requires_grad=False)
        for old, new in zip(model.parameters(), weights, strict=True)
    }
    return copy.deepcopy(model, memo=replacements).eval()
