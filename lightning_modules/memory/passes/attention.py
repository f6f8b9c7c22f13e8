"""Stand-ins for a GPU's attention kernels, which allocate what those do and compute nothing."""

from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from envhub.integrations.transformers.forward.attention import (
    Attend,
    AttentionLayer,
    has_usual_attention,
)
from envhub.integrations.transformers.forward.windows import windows_of
from envhub.lightning_modules.packing.tree import _GPU_BLOCK

_SCORE_TABLES = 5  # that the backward pass of plain attention holds at once


def attention_of(model: PreTrainedModel, longest: int) -> Attend:
    """The attention that a GPU uses for a tree of this depth."""
    return _as_flex_attention if has_usual_attention(model, longest) else _in_blocks


def mask_entries(model: PreTrainedModel, tokens: int, longest: int) -> int:
    """The entries of the masks that all layers share. FlexAttention has next to none."""
    if has_usual_attention(model, longest):
        return 0
    kinds = 1 + len(set(windows_of(model).values()))
    return kinds * sum(len(block) * block.stop for block in _blocks(tokens))


def _blocks(tokens: int) -> list[range]:
    return [range(tokens)[start : start + _GPU_BLOCK] for start in range(0, tokens, _GPU_BLOCK)]


def _as_flex_attention(layer: AttentionLayer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return _kernel(query.contiguous(), key.contiguous(), value.contiguous())


def _in_blocks(layer: AttentionLayer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """At worst, a block sees all earlier tokens. It gets a copy of their keys and values."""
    blocks = _blocks(query.shape[2])
    is_plain = bool(layer.softcap) or layer.sinks is not None
    outputs = []
    for block, queries in zip(blocks, query.split(_GPU_BLOCK, 2), strict=True):
        keys, values = (state[:, :, : block.stop].clone() for state in (key, value))
        outputs.append(_kernel(queries, keys, values, _SCORE_TABLES if is_plain else 0))
    return torch.cat(outputs)


def _kernel(query: Tensor, key: Tensor, value: Tensor, tables: int = 0) -> Tensor:
    output: Tensor = _Kernel.apply(query, key, value, tables)  # type: ignore[no-untyped-call]
    return output[0].transpose(0, 1)


class _Kernel(torch.autograd.Function):
    """Keeps its inputs, its output and a number for each query. It needs `tables` of all scores."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, tables: int) -> Tensor:
        ctx.scores = (tables, *query.shape[:-1], key.shape[2])
        query.new_empty(ctx.scores)
        output = query.new_empty(*query.shape[:-1], value.shape[-1])
        normalizers = query.new_empty(query.shape[:-1], dtype=torch.float32)
        ctx.save_for_backward(query, key, value, output, normalizers)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [torch.empty_like(state) for state in ctx.saved_tensors[:3]]
        gradient.new_empty(ctx.scores)
        return *gradients, None
