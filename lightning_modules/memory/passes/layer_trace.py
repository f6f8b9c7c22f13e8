"""The memory of each decoder layer's passes, from running the layer on tensors without data."""

import copy
from collections.abc import Hashable, MutableMapping
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from envhub.errors import ModelError, describe
from envhub.integrations.transformers.forward.attention import row_logits
from envhub.integrations.transformers.forward.layers import decoder_layers, forward_replaced
from envhub.integrations.transformers.forward.recurrence import Recurrence, Run, is_recurrent
from envhub.lightning_modules.memory.passes.attention import attention_of
from envhub.lightning_modules.memory.torch_internals import LiveTensors, without_data

_RUN = 300  # tokens in a branch of the tree. A recurrent layer pads each, and keeps a state for it


class LayerMemory(NamedTuple):
    """The bytes that one layer needs for a pack, besides its weights and their gradients.

    Attributes:
        kept: What its forward pass keeps for the backward pass, unless it is computed again.
        peak: The most at any moment of its forward and backward passes.
    """

    kept: int
    peak: int


def trace_layers(
    model: PreTrainedModel, tokens: int, longest: int, dtype: torch.dtype, has_backward: bool
) -> list[LayerMemory]:
    """The memory of each layer of a model on the meta device.

    Args:
        tokens: The size of the pack.
        longest: The length of its longest sequence.
        dtype: The precision to compute in.
    """
    autocast = torch.autocast("cpu", dtype, enabled=dtype != torch.float32, cache_enabled=False)
    try:
        with torch.inference_mode(False), without_data(), autocast, ExitStack() as replacements:
            twin = _twin_on_cpu(model)
            tracer = _Tracer(twin, has_backward)
            for layer in decoder_layers(twin):
                replacements.enter_context(forward_replaced([layer], partial(tracer.run, layer)))
            _run_row(twin, tokens, longest)
    except Exception as error:
        name = type(model).__name__
        cause = describe(error)[:200]
        raise ModelError(f"{name} can't be estimated without its weights: {cause}") from error
    return tracer.layers


def _twin_on_cpu(model: PreTrainedModel) -> PreTrainedModel:
    twins: dict[int, Tensor] = {}
    for buffer in model.buffers():
        twins[id(buffer)] = torch.empty(buffer.shape, dtype=buffer.dtype)
    for weight in model.parameters():
        empty = torch.empty(weight.shape, dtype=weight.dtype)
        twins[id(weight)] = nn.Parameter(empty, weight.requires_grad)
    return copy.deepcopy(model, memo=twins)


@torch.no_grad()
def _run_row(model: PreTrainedModel, tokens: int, longest: int) -> None:
    row = range(tokens)
    runs = [Run(row[:_RUN], None, 0)]
    runs += [Run(row[start : start + _RUN], 0, None) for start in row[_RUN::_RUN]]
    recurrence = Recurrence(runs, model.device) if is_recurrent(model) else None
    try:
        row_logits(model, [0] * tokens, row, [0], attention_of(model, longest), recurrence)
    except NotImplementedError:  # such a model runs on plain rows
        model(input_ids=torch.zeros(1, tokens, dtype=torch.long), use_cache=False)


class _Tracer:
    """Runs the first layer of each kind forward and backward, and repeats it for the others."""

    def __init__(self, model: PreTrainedModel, has_backward: bool) -> None:
        self.layers: list[LayerMemory] = []
        self._has_backward = has_backward
        self._follows_trained = _is_trained(model.get_input_embeddings())
        self._by_kind: dict[Hashable, tuple[LayerMemory, Any]] = {}

    def run(self, layer: nn.Module, *args: Any, **kwargs: Any) -> Any:
        self._follows_trained |= _is_trained(layer)
        needs_gradient = self._has_backward and self._follows_trained
        kind = (needs_gradient, _kind_of(layer))
        if kind not in self._by_kind:
            with torch.set_grad_enabled(needs_gradient):
                self._by_kind[kind] = _trace(layer, *args, **kwargs)
        memory, outputs = self._by_kind[kind]
        self.layers.append(memory)
        return outputs


def _is_trained(module: nn.Module) -> bool:
    return any(weight.requires_grad for weight in module.parameters())


def _kind_of(layer: nn.Module) -> Hashable:
    """The layer's weights and switches, which are equal for layers that need the same memory."""
    weights = [(name, w.shape, w.requires_grad) for name, w in layer.named_parameters()]
    values = (value for module in layer.modules() for value in vars(module).values())
    return (*weights, *(value for value in values if isinstance(value, bool | str)))


def _trace(layer: nn.Module, hidden: Tensor, *args: Any, **kwargs: Any) -> tuple[LayerMemory, Any]:
    has_backward = torch.is_grad_enabled()
    for weight in layer.parameters():
        weight.grad = torch.empty_like(weight) if weight.requires_grad else None
    source = torch.empty_like(hidden, requires_grad=has_backward)
    with LiveTensors() as live:
        outputs = type(layer).forward(layer, source.clone(), *args, **kwargs)
        output = outputs[0] if isinstance(outputs, tuple) else outputs
        kept = live.current - output.nbytes
        if has_backward:
            with torch.autocast("cpu", enabled=False):
                output.backward(torch.empty_like(output))
    for shared in kwargs.values():
        if isinstance(shared, MutableMapping):  # Gemma 4's later layers read these keys and values
            shared.update({key: [state.detach() for state in shared[key]] for key in shared})
    return LayerMemory(kept if has_backward else 0, live.peak), outputs
