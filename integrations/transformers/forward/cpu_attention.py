"""Attention in blocks on a CPU, forth and back.

The backward pass gathers each block's keys and computes its weights again, so memory is linear in
the tokens. Float32 uses torch's fused kernel. In bfloat16, plain products take half its time.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

KEY_SHARES = 16
"""The most equal shares into which a block's unmasked keys are cut for threads."""

_fused = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
_fused_backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward


class MaskedBlock(NamedTuple):
    """The next `len(mask)` tokens. They attend to `keys`, of which the last ones are masked.

    Attributes:
        keys: Their indices, in ascending order. The unmasked ones are a multiple of `KEY_SHARES`.
        mask: [tokens, masked keys], added to the scores. It leaves each token at least one key.
    """

    keys: Tensor
    mask: Tensor

    @property
    def unmasked(self) -> int:
        return len(self.keys) - self.mask.shape[1]


class Ancestors(Protocol):
    """Tokens before the row, whose keys and values are not part of its graph."""

    def prepend(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Theirs, followed by the row's."""

    def gradients(self, layer: int, keys: Tensor) -> Tensor:
        """[2, *keys.shape]: the gradients so far of all those keys and values, to be added to."""


class BlockAttention(torch.autograd.Function):
    """Scaled queries and the output are [tokens, heads, size]; keys [keys, key heads, size]."""

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        blocks: Sequence[MaskedBlock],
        ancestors: Ancestors | None = None,
        layer: int = 0,
    ) -> Tensor:
        own = keys, values
        if ancestors:
            keys, values = ancestors.prepend(layer, keys, values)
        attend = _fused_forward if queries.dtype == torch.float32 else _plain_forward
        outputs, ctx.normalisers = zip(
            *(
                attend(part, _gather(keys, block), _gather(values, block), block)
                for part, block in zip(_by_block(queries, keys, blocks), blocks, strict=True)
            ),
            strict=True,
        )
        output = _joined(outputs)
        ctx.save_for_backward(queries, *own, output)
        ctx.blocks = blocks
        ctx.ancestors = ancestors
        ctx.layer = layer
        return output

    @staticmethod
    def backward(ctx: Any, by_output: Tensor) -> tuple[Tensor | None, ...]:
        queries, keys, values, output = ctx.saved_tensors
        own = slice(-len(keys), None)
        if ctx.ancestors:
            keys, values = ctx.ancestors.prepend(ctx.layer, keys, values)
            totals = ctx.ancestors.gradients(ctx.layer, keys)
        else:
            totals = torch.zeros(2, *keys.shape)  # in float32, since many blocks add to them
        gradients = _fused_gradients if queries.dtype == torch.float32 else _plain_gradients
        by_queries = []
        split = (_by_block(whole, keys, ctx.blocks) for whole in (by_output, output, queries))
        for block, normaliser, *parts in zip(ctx.blocks, ctx.normalisers, *split, strict=True):
            states = _gather(keys, block), _gather(values, block)
            shares = gradients(*parts, *states, block, normaliser)  # type: ignore[call-arg]
            by_queries.append(torch.stack([share.by_queries for share in shares]).sum(0))
            for share in shares:
                _add(totals[0], block.keys[share.span], share.by_keys)
                _add(totals[1], block.keys[share.span], share.by_values)
        return _joined(by_queries), *totals[:, own].clone(), None, None, None


# Below, queries and outputs are one block's: [key heads, heads of each, tokens, size]. Keys and
# values are [key heads, keys, size]. The normaliser is the log of the sum of a row's exponentials.


class _Share(NamedTuple):
    """The gradients that come from a span of a block's keys."""

    span: slice
    by_queries: Tensor
    by_keys: Tensor
    by_values: Tensor


def _fused_forward(
    queries: Tensor, keys: Tensor, values: Tensor, block: MaskedBlock
) -> tuple[Tensor, Tensor]:
    """The kernel is a third faster without a mask, so unmasked keys get a call of their own."""
    key_heads, group, tokens, size = queries.shape
    masked = (_repeated(states[:, block.unmasked :], group) for states in (keys, values))
    output, normaliser = _fused(queries, *masked, attn_mask=block.mask, scale=1.0)
    if not block.unmasked:
        return output, normaliser
    heads = math.gcd(_shares_for_threads(key_heads), tokens)
    unmasked = (_repeated(states[:, : block.unmasked], heads) for states in (keys, values))
    other, other_normaliser = _fused(queries.view(key_heads, heads, -1, size), *unmasked, scale=1.0)
    other_normaliser = other_normaliser.reshape(normaliser.shape)
    share = (other_normaliser - normaliser).sigmoid()[..., None]
    return output.lerp(other.reshape(queries.shape), share), normaliser.logaddexp(other_normaliser)


def _fused_gradients(
    by_output: Tensor,
    output: Tensor,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    block: MaskedBlock,
    normaliser: Tensor,
) -> list[_Share]:
    """Given the whole's output and normaliser, each call gives its own keys' exact share."""
    span = slice(block.unmasked, None)
    masked = (_repeated(states[:, span], queries.shape[1]) for states in (keys, values))
    by_queries, by_keys, by_values = _fused_backward(
        by_output, queries, *masked, output, normaliser, 0.0, False, attn_mask=block.mask, scale=1.0
    )
    shares = [_Share(span, by_queries, by_keys.sum(1), by_values.sum(1))]
    if not block.unmasked:
        return shares

    span = slice(block.unmasked)
    parts = _shares_for_threads(len(keys))
    by_rows, rows, outputs, normalisers = (
        _repeated(whole.flatten(1, 2), parts) for whole in (by_output, queries, output, normaliser)
    )
    unmasked = (states[:, span].unflatten(1, (parts, -1)) for states in (keys, values))
    by_queries, by_keys, by_values = _fused_backward(
        by_rows, rows, *unmasked, outputs, normalisers, 0.0, False, scale=1.0
    )
    by_queries = by_queries.sum(1).reshape(queries.shape)
    return [*shares, _Share(span, by_queries, by_keys.flatten(1, 2), by_values.flatten(1, 2))]


def _shares_for_threads(key_heads: int) -> int:
    """Threads share out whole heads, so each is cut into as many as keep all threads busy."""
    threads = torch.get_num_threads()
    wanted = threads // math.gcd(threads, key_heads)
    return min(1 << (wanted - 1).bit_length(), KEY_SHARES)


def _repeated(states: Tensor, heads: int) -> Tensor:
    return states[:, None].expand(-1, heads, *states.shape[1:])


def _plain_forward(
    queries: Tensor, keys: Tensor, values: Tensor, block: MaskedBlock
) -> tuple[Tensor, Tensor | None]:
    return (_weights(queries, keys, block) @ values).view(queries.shape), None


def _plain_gradients(
    by_output: Tensor,
    output: Tensor,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    block: MaskedBlock,
    normaliser: None,
) -> list[_Share]:
    weights = _weights(queries, keys, block)
    by_rows = by_output.flatten(1, 2)
    by_scores = torch.ops.aten._softmax_backward_data(by_rows @ values.mT, weights, -1, keys.dtype)
    by_queries = (by_scores @ keys).view(queries.shape)
    by_keys = by_scores.mT @ queries.flatten(1, 2)
    return [_Share(slice(None), by_queries, by_keys, weights.mT @ by_rows)]


def _weights(queries: Tensor, keys: Tensor, block: MaskedBlock) -> Tensor:
    scores = queries.flatten(1, 2) @ keys.mT
    scores.unflatten(1, queries.shape[1:3])[..., block.unmasked :].add_(block.mask)
    return scores.softmax(-1)


def _gather(states: Tensor, block: MaskedBlock) -> Tensor:
    run = _as_run(block.keys)
    return (states[run] if run else states.index_select(0, block.keys)).transpose(0, 1)


def _add(total: Tensor, keys: Tensor, gradient: Tensor) -> None:
    by_key = gradient.transpose(0, 1)
    if run := _as_run(keys):
        total[run].add_(by_key)
    else:
        total.flatten(1).index_add_(0, keys, by_key.flatten(1).float())


def _as_run(indices: Tensor) -> slice | None:
    """Ascending indices that have no gap can be used without a copy."""
    first = int(indices[0])
    last = int(indices[-1])
    return slice(first, last + 1) if last - first + 1 == len(indices) else None


def _by_block(rows: Tensor, keys: Tensor, blocks: Sequence[MaskedBlock]) -> Iterator[Tensor]:
    grouped = rows.unflatten(1, (keys.shape[1], -1)).permute(1, 2, 0, 3)
    return (part.contiguous() for part in grouped.split([len(block.mask) for block in blocks], 2))


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat([part.permute(2, 0, 1, 3) for part in parts]).flatten(1, 2)
