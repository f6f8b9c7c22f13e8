"""Attention in blocks as plain matrix products.

On a CPU in bfloat16, these take half the time of torch's fused kernel. The backward pass computes
each block's weights again, so memory is linear in the tokens.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor


class UnfusedAttention(torch.autograd.Function):
    """`attend_in_blocks`, with `block_gradients` as its backward pass."""

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        seen: Sequence[Tensor],
        masks: Sequence[Tensor],
    ) -> Tensor:
        ctx.save_for_backward(queries, keys, values)
        ctx.seen, ctx.masks = seen, masks
        return attend_in_blocks(queries, keys, values, seen, masks)

    @staticmethod
    def backward(ctx: Any, by_output: Tensor) -> tuple[Tensor | None, ...]:
        queries, keys, values = ctx.saved_tensors
        return *block_gradients(by_output, queries, keys, values, ctx.seen, ctx.masks), None, None


def attend_in_blocks(
    queries: Tensor, keys: Tensor, values: Tensor, seen: Sequence[Tensor], masks: Sequence[Tensor]
) -> Tensor:
    """Queries and the output are [tokens, heads, size]; keys and values [keys, key heads, size].

    Each block is the next `len(mask)` tokens, and adds its mask to the scores of the last of its
    `seen` keys.
    """
    outputs = []
    for part, own, mask in zip(_fold(queries, keys, masks), seen, masks, strict=True):
        outputs.append(_weights(part, _gather(keys, own), mask) @ _gather(values, own))
    return _unfold(outputs, queries)


def block_gradients(
    by_output: Tensor,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    seen: Sequence[Tensor],
    masks: Sequence[Tensor],
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the queries, keys and values. The last two are in float32."""
    by_queries = []
    by_keys, by_values = torch.zeros(2, len(keys), keys[0].numel(), device=keys.device)
    parts, pulls = (_fold(whole, keys, masks) for whole in (queries, by_output))
    for part, pull, own, mask in zip(parts, pulls, seen, masks, strict=True):
        own_keys = _gather(keys, own)
        weights, by_weights = _weights(part, own_keys, mask), pull @ _gather(values, own).mT
        by_scores = torch.ops.aten._softmax_backward_data(by_weights, weights, -1, part.dtype)
        by_queries.append(by_scores @ own_keys)
        by_keys.index_add_(0, own, _by_key(by_scores.mT @ part))
        by_values.index_add_(0, own, _by_key(weights.mT @ pull))
    return _unfold(by_queries, queries), by_keys.view(keys.shape), by_values.view(keys.shape)


def _weights(queries: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
    scores = queries @ keys.mT
    unmasked = keys.shape[1] - mask.shape[1]
    scores.unflatten(1, (len(mask), -1))[..., unmasked:].add_(mask[:, None])
    return scores.softmax(-1)


def _gather(states: Tensor, rows: Tensor) -> Tensor:
    """[key heads, rows, size]"""
    return states.index_select(0, rows).transpose(0, 1)


def _by_key(gradient: Tensor) -> Tensor:
    """[keys, key heads * size], in float32, as many blocks add to it."""
    return gradient.transpose(0, 1).flatten(1).float()


def _fold(queries: Tensor, keys: Tensor, masks: Sequence[Tensor]) -> Iterator[Tensor]:
    """For each block, [key heads, its tokens * the heads that share a key head, size]."""
    grouped = queries.unflatten(1, (keys.shape[1], -1)).transpose(0, 1)
    return (part.flatten(1, 2) for part in grouped.split([*map(len, masks)], 1))


def _unfold(parts: Sequence[Tensor], like: Tensor) -> Tensor:
    grouped: Tensor = torch.cat([*parts], 1).unflatten(1, (len(like), -1))
    return grouped.transpose(0, 1).flatten(1, 2)
