"""Attention in blocks on a CPU, forth and back.

The backward pass gathers each block's keys and computes its weights again, so memory is linear in
the tokens. Float32 uses torch's fused kernel. In bfloat16, plain products take half its time.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

_fused = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
_fused_backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward


class MaskedBlock(NamedTuple):
    """The next `len(mask)` tokens. They attend to `keys`, of which the last ones are masked.

    Attributes:
        keys: Their indices, in ascending order.
        mask: [tokens, masked keys], added to the scores. It leaves each token at least one key.
    """

    keys: Tensor
    mask: Tensor

    @property
    def unmasked(self) -> int:
        return len(self.keys) - self.mask.shape[1]

    @property
    def has_first_keys(self) -> bool:
        """Whether its keys are the first of all, with no gap, so that they need not be copied."""
        return int(self.keys[-1]) == len(self.keys) - 1


class Ancestors(Protocol):
    """Tokens before the row, whose keys and values are not part of its graph."""

    def prepend(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Theirs, followed by the row's."""

    def take_gradients(self, layer: int, by_keys: Tensor, by_values: Tensor) -> Sequence[Tensor]:
        """Given the gradients of all those, return the row's."""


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
        ctx.blocks, ctx.ancestors, ctx.layer = blocks, ancestors, layer
        return output

    @staticmethod
    def backward(ctx: Any, by_output: Tensor) -> tuple[Tensor | None, ...]:
        queries, keys, values, output = ctx.saved_tensors
        if ctx.ancestors:
            keys, values = ctx.ancestors.prepend(ctx.layer, keys, values)
        gradients = _fused_gradients if queries.dtype == torch.float32 else _plain_gradients
        by_queries = []
        by_states: Sequence[Tensor] = [*torch.zeros(2, *keys.shape)]  # float32: many blocks add
        split = (_by_block(whole, keys, ctx.blocks) for whole in (by_output, output, queries))
        for block, normaliser, *parts in zip(ctx.blocks, ctx.normalisers, *split, strict=True):
            states = _gather(keys, block), _gather(values, block)
            by_part, *by_own = gradients(*parts, *states, block, normaliser)  # type: ignore[call-arg]
            by_queries.append(by_part)
            for total, own in zip(by_states, by_own, strict=True):
                total.flatten(1).index_add_(0, block.keys, own.transpose(0, 1).flatten(1).float())
        if ctx.ancestors:
            by_states = ctx.ancestors.take_gradients(ctx.layer, *by_states)
        return _joined(by_queries), *by_states, None, None, None


# Below, queries and outputs are one block's: [key heads, heads of each, tokens, size]. Keys and
# values are [key heads, keys, size]. The normaliser is the log of the sum of a row's exponentials.


def _fused_forward(
    queries: Tensor, keys: Tensor, values: Tensor, block: MaskedBlock
) -> tuple[Tensor, Tensor]:
    """The kernel is a third faster without a mask, so unmasked keys get a call of their own."""
    found = [
        _fused(queries.view(shape), *states, attn_mask=mask, scale=1.0)
        for shape, states, mask in _calls(queries, keys, values, block)
    ]
    output, normaliser = found[-1]
    if len(found) == 2:
        other_output = found[0][0].reshape(queries.shape)
        other_normaliser = found[0][1].reshape(normaliser.shape)
        output = output.lerp(other_output, (other_normaliser - normaliser).sigmoid()[..., None])
        normaliser = normaliser.logaddexp(other_normaliser)
    return output, normaliser


def _fused_gradients(
    by_output: Tensor,
    output: Tensor,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    block: MaskedBlock,
    normaliser: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Given the whole's output and normaliser, each call gives its own keys' exact share."""
    found = []
    for shape, states, mask in _calls(queries, keys, values, block):
        inputs = by_output.view(shape), queries.view(shape), *states
        results = output.view(shape), normaliser.reshape(shape[:-1])
        found.append(_fused_backward(*inputs, *results, 0.0, False, attn_mask=mask, scale=1.0))
    by_queries = torch.stack([own[0].reshape(queries.shape) for own in found]).sum(0)
    by_keys, by_values = (_over_heads([own[part] for own in found]) for part in (1, 2))
    return by_queries, by_keys, by_values


def _over_heads(gradients: Sequence[Tensor]) -> Tensor:
    """Each call's gradient of its keys or values, summed over the heads that share them."""
    sums = [own.sum(1) if own.shape[1] > 1 else own[:, 0] for own in gradients]
    return torch.cat([own.transpose(0, 1) for own in sums]).transpose(0, 1)  # laid out by key


def _calls(
    queries: Tensor, keys: Tensor, values: Tensor, block: MaskedBlock
) -> Iterator[tuple[tuple[int, ...], list[Tensor], Tensor | None]]:
    """For any unmasked keys and for the masked: the queries' shape, keys and values, and mask."""
    key_heads, group, tokens, size = queries.shape

    def states(heads: int, span: slice) -> list[Tensor]:
        return [whole[:, None, span].expand(-1, heads, -1, -1) for whole in (keys, values)]

    if block.unmasked:  # threads share out whole heads, so the rows are cut into as many as suits
        threads = torch.get_num_threads()
        even = (n for n in range(1, threads + 1) if not (key_heads * n % threads or tokens % n))
        heads = next(even, group)
        shape = key_heads, heads, group * tokens // heads, size
        yield shape, states(heads, slice(block.unmasked)), None
    yield queries.shape, states(group, slice(block.unmasked, None)), block.mask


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
) -> tuple[Tensor, Tensor, Tensor]:
    weights, by_rows = _weights(queries, keys, block), by_output.flatten(1, 2)
    by_scores = torch.ops.aten._softmax_backward_data(by_rows @ values.mT, weights, -1, keys.dtype)
    by_queries = (by_scores @ keys).view(queries.shape)
    return by_queries, by_scores.mT @ queries.flatten(1, 2), weights.mT @ by_rows


def _weights(queries: Tensor, keys: Tensor, block: MaskedBlock) -> Tensor:
    scores = queries.flatten(1, 2) @ keys.mT
    scores.unflatten(1, queries.shape[1:3])[..., block.unmasked :].add_(block.mask)
    return scores.softmax(-1)


def _gather(states: Tensor, block: MaskedBlock) -> Tensor:
    rows = states[: len(block.keys)] if block.has_first_keys else states.index_select(0, block.keys)
    return rows.transpose(0, 1)


def _by_block(rows: Tensor, keys: Tensor, blocks: Sequence[MaskedBlock]) -> Iterator[Tensor]:
    grouped = rows.unflatten(1, (keys.shape[1], -1)).permute(1, 2, 0, 3)
    return (part.contiguous() for part in grouped.split([len(block.mask) for block in blocks], 2))


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat([part.permute(2, 0, 1, 3) for part in parts]).flatten(1, 2)
