"""The forward and backward passes of block attention on a CPU.

The backward pass gathers each block's keys and recomputes its weights, so memory is linear in the
tokens. Float32 uses torch's flash kernel. In bfloat16, plain matrix products take half its time.
They also serve for capped scores and for sinks, which SDPA lacks, and then on any device.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from envhub.integrations.transformers.forward.torch_internals import (
    flash_attention,
    flash_attention_backward,
    softmax_backward,
)

MAX_KEY_SPLITS = 16
"""The most equal parts into which a block's unmasked keys are split among threads."""


class MaskedBlock(NamedTuple):
    """The next `len(mask)` tokens of a row. Only the last of their `keys` need a mask.

    Attributes:
        keys: The indices of the keys, ascending. `MAX_KEY_SPLITS` divides the unmasked count.
        mask: [tokens, masked keys], added to the scores. It leaves each token at least one key.
    """

    keys: Tensor
    mask: Tensor

    @property
    def unmasked(self) -> int:
        return len(self.keys) - self.mask.shape[1]


class Ancestors(Protocol):
    """Tokens before the row, whose keys and values are not part of its autograd graph."""

    def prepend(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """The ancestors' keys and values, followed by the row's `keys` and `values`."""

    def gradients(self, layer: int, keys: Tensor) -> Tensor:
        """The running sums of the gradients of all those keys and values: [2, *keys.shape]."""


class BlockAttention(torch.autograd.Function):
    """Attention of a row's tokens, one block at a time.

    The queries are already scaled. They and the output are [tokens, heads, head size]. Keys and
    values are [keys, KV heads, head size]. `AttentionLayer` describes `sinks` and `softcap`.
    """

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        row_keys: Tensor,
        row_values: Tensor,
        blocks: Sequence[MaskedBlock],
        sinks: Tensor | None = None,
        softcap: float | None = None,
        ancestors: Ancestors | None = None,
        layer: int = 0,
    ) -> Tensor:
        keys, values = _with_ancestors(ancestors, layer, row_keys, row_values)
        ctx.is_fused = queries.dtype == torch.float32 and sinks is None and not softcap
        attend = _flash_forward if ctx.is_fused else partial(_plain_forward, sinks, softcap)
        results = [
            attend(block_queries, _gather(keys, block), _gather(values, block), block)
            for block_queries, block in zip(_split(queries, keys, blocks), blocks, strict=True)
        ]
        outputs, ctx.lses = zip(*results, strict=True)
        output = _join(outputs)
        ctx.save_for_backward(queries, row_keys, row_values, output, sinks)
        ctx.softcap = softcap
        ctx.blocks = blocks
        ctx.ancestors = ancestors
        ctx.layer = layer
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        queries, row_keys, row_values, output, sinks = ctx.saved_tensors
        keys, values = _with_ancestors(ctx.ancestors, ctx.layer, row_keys, row_values)
        if ctx.ancestors:
            grad_kv = ctx.ancestors.gradients(ctx.layer, keys)
        else:
            grad_kv = keys.new_zeros(2, *keys.shape, dtype=torch.float32)  # many blocks add to it
        backward = _flash_backward if ctx.is_fused else partial(_plain_backward, sinks, ctx.softcap)
        grad_queries = []
        grad_sinks = None if sinks is None else torch.zeros_like(sinks, dtype=torch.float32)
        by_block = [_split(tensor, keys, ctx.blocks) for tensor in (grad_output, output, queries)]
        for block, lse, *tensors in zip(ctx.blocks, ctx.lses, *by_block, strict=True):
            parts = backward(*tensors, _gather(keys, block), _gather(values, block), block, lse)  # type: ignore[call-arg]
            grad_queries.append(torch.stack([part.queries for part in parts]).sum(0))
            for part in parts:
                _scatter_add(grad_kv[0], block.keys[part.span], part.keys)
                _scatter_add(grad_kv[1], block.keys[part.span], part.values)
                if grad_sinks is not None and part.sinks is not None:
                    grad_sinks += part.sinks
        grad_keys, grad_values = grad_kv[:, -len(row_keys) :].clone()
        return _join(grad_queries), grad_keys, grad_values, None, grad_sinks, None, None, None


def _with_ancestors(
    ancestors: Ancestors | None, layer: int, keys: Tensor, values: Tensor
) -> tuple[Tensor, Tensor]:
    return ancestors.prepend(layer, keys, values) if ancestors else (keys, values)


# The functions below work on one block. Its queries and output are [KV heads, group, tokens, head
# size], where a group is the heads that share a KV head. Keys and values are [KV heads, keys, head
# size]. `lse` is the log-sum-exp of each query's scores: [KV heads, group, tokens].


class _PartialGradients(NamedTuple):
    """The gradients that come from one `span` of a block's keys."""

    span: slice
    queries: Tensor
    keys: Tensor
    values: Tensor
    sinks: Tensor | None = None


def _flash_forward(
    queries: Tensor, keys: Tensor, values: Tensor, block: MaskedBlock
) -> tuple[Tensor, Tensor]:
    """The output and `lse`. Unmasked keys get a call of their own, which is a third faster."""
    kv_heads, group, tokens, size = queries.shape
    masked_kv = (_repeat(states[:, block.unmasked :], group) for states in (keys, values))
    output, lse = flash_attention(queries, *masked_kv, attn_mask=block.mask, scale=1.0)
    if not block.unmasked:
        return output, lse

    splits = math.gcd(_splits_per_head(kv_heads), tokens)  # of the queries
    unmasked_kv = (_repeat(states[:, : block.unmasked], splits) for states in (keys, values))
    split_queries = queries.view(kv_heads, splits, -1, size)
    unmasked_output, unmasked_lse = flash_attention(split_queries, *unmasked_kv, scale=1.0)
    unmasked_lse = unmasked_lse.reshape(lse.shape)
    weight = (unmasked_lse - lse).sigmoid()[..., None]  # the unmasked keys' share of the softmax
    return output.lerp(unmasked_output.reshape(queries.shape), weight), lse.logaddexp(unmasked_lse)


def _flash_backward(
    grad_output: Tensor,
    output: Tensor,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    block: MaskedBlock,
    lse: Tensor,
) -> list[_PartialGradients]:
    """The gradients from the masked keys, and those from the unmasked ones.

    Given `output` and `lse` over all keys, the kernel returns the exact share of any span of them.
    """
    span = slice(block.unmasked, None)
    masked_kv = (_repeat(states[:, span], queries.shape[1]) for states in (keys, values))
    grad_queries, grad_keys, grad_values = flash_attention_backward(
        grad_output, queries, *masked_kv, output, lse, 0.0, False, attn_mask=block.mask, scale=1.0
    )
    masked = _PartialGradients(span, grad_queries, grad_keys.sum(1), grad_values.sum(1))
    if not block.unmasked:
        return [masked]

    span = slice(block.unmasked)
    splits = _splits_per_head(len(keys))  # of the keys; each split meets all queries of its head
    grad_output, all_queries, output, lse = (
        _repeat(tensor.flatten(1, 2), splits) for tensor in (grad_output, queries, output, lse)
    )
    unmasked_kv = (states[:, span].unflatten(1, (splits, -1)) for states in (keys, values))
    grad_queries, *grad_kv = flash_attention_backward(
        grad_output, all_queries, *unmasked_kv, output, lse, 0.0, False, scale=1.0
    )
    grad_queries = grad_queries.sum(1).reshape(queries.shape)
    return [masked, _PartialGradients(span, grad_queries, *(g.flatten(1, 2) for g in grad_kv))]


def _splits_per_head(kv_heads: int) -> int:
    """How many pseudo-heads each KV head must become for all threads to get equal work."""
    threads = torch.get_num_threads()
    wanted = threads // math.gcd(threads, kv_heads)
    return min(1 << (wanted - 1).bit_length(), MAX_KEY_SPLITS)  # a power of two


def _repeat(states: Tensor, times: int) -> Tensor:
    return states[:, None].expand(-1, times, *states.shape[1:])


def _plain_forward(
    sinks: Tensor | None,
    softcap: float | None,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    block: MaskedBlock,
) -> tuple[Tensor, Tensor | None]:
    weights, _ = _weights(_scores(queries, keys, softcap), block, sinks)
    return (weights @ values).view(queries.shape), None


def _plain_backward(
    sinks: Tensor | None,
    softcap: float | None,
    grad_output: Tensor,
    output: Tensor,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    block: MaskedBlock,
    lse: None,
) -> list[_PartialGradients]:
    scores = _scores(queries, keys, softcap)
    slopes = 1 - (scores / softcap).square() if softcap else None
    weights, sunk = _weights(scores, block, sinks)
    grad_sinks = None if sunk is None else -(sunk * grad_output * output).sum((2, 3)).flatten()
    grad_output = grad_output.flatten(1, 2)
    grad_scores = softmax_backward(grad_output @ values.mT, weights, -1, keys.dtype)
    if slopes is not None:
        grad_scores *= slopes.flatten(1, 2)
    grad_queries = (grad_scores @ keys).view(queries.shape)
    grad_keys = grad_scores.mT @ queries.flatten(1, 2)
    grad_values = weights.mT @ grad_output
    return [_PartialGradients(slice(None), grad_queries, grad_keys, grad_values, grad_sinks)]


def _scores(queries: Tensor, keys: Tensor, softcap: float | None) -> Tensor:
    """The scores before the mask: [KV heads, group, tokens, keys]."""
    scores = (queries.flatten(1, 2) @ keys.mT).view(*queries.shape[:3], -1)
    return scores.div_(softcap).tanh_().mul_(softcap) if softcap else scores


def _weights(
    scores: Tensor, block: MaskedBlock, sinks: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """The keys' weights, [KV heads, group * tokens, keys], and the sinks'. It masks `scores`."""
    scores[..., block.unmasked :].add_(block.mask)
    if sinks is None:
        return scores.softmax(-1, scores.dtype).flatten(1, 2), None
    column = sinks.to(scores.dtype).view(*scores.shape[:2], 1, 1).expand(*scores.shape[:3], 1)
    weights = torch.cat([scores, column], -1).softmax(-1, scores.dtype)
    return weights[..., :-1].flatten(1, 2), weights[..., -1:].float()


def _gather(states: Tensor, block: MaskedBlock) -> Tensor:
    span = _as_slice(block.keys)
    return (states[span] if span else states.index_select(0, block.keys)).transpose(0, 1)


def _scatter_add(total: Tensor, indices: Tensor, gradient: Tensor) -> None:
    by_key = gradient.transpose(0, 1)
    if span := _as_slice(indices):
        total[span].add_(by_key)
    else:
        total.flatten(1).index_add_(0, indices, by_key.flatten(1).float())


def _as_slice(indices: Tensor) -> slice | None:
    """Ascending `indices` as a slice, which selects without a copy, if they have no gap."""
    first = int(indices[0])
    last = int(indices[-1])
    return slice(first, last + 1) if last - first + 1 == len(indices) else None


def _split(row: Tensor, keys: Tensor, blocks: Sequence[MaskedBlock]) -> Iterator[Tensor]:
    """Each block's part of `row`, [tokens, heads, size], as [KV heads, group, tokens, size]."""
    grouped = row.unflatten(1, (keys.shape[1], -1)).permute(1, 2, 0, 3)
    return (part.contiguous() for part in grouped.split([len(block.mask) for block in blocks], 2))


def _join(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat([part.permute(2, 0, 1, 3) for part in parts]).flatten(1, 2)
