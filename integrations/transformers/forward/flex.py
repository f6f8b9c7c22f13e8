"""Tree attention as one FlexAttention kernel, which skips every block that no token sees."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from torch.nn.functional import scaled_dot_product_attention
from transformers import PreTrainedModel

from envhub.errors import describe
from envhub.integrations.transformers.forward.attention import (
    AttentionLayer,
    attention_dtype,
    row_logits,
)
from envhub.integrations.transformers.forward.layers import pass_layout
from envhub.integrations.transformers.inputs.patches import PositionId

_log = logging.getLogger(__name__)

_BLOCK = 128
_TOLERANCE = 0.05  # of the largest value. Rounding gives under 0.02, and a wrong mask about 1.


def tree_mask(ends: Tensor) -> BlockMask:
    """The block mask of a tree whose nodes are in depth-first order and fill whole blocks.

    The descendants of node `n` are the nodes after it and before `ends[n]`. The mask is built from
    each block's smallest and largest end, and never from a mask of all pairs.
    """
    blocks = ends.view(-1, _BLOCK)
    numbers = torch.arange(len(blocks), device=ends.device)
    starts = _BLOCK * numbers[:, None]
    earlier = numbers < numbers[:, None]  # [query blocks, key blocks], like `full` and `partly`
    full = earlier & (blocks.amin(1) >= starts + _BLOCK)
    partly = (earlier & (blocks.amax(1) > starts) & ~full) | (numbers == numbers[:, None])

    def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (query < ends[key])

    count, indices = _counts_and_indices(partly)
    full_count, full_indices = _counts_and_indices(full)
    return BlockMask.from_kv_blocks(count, indices, full_count, full_indices, _BLOCK, sees)


def flex_logits(
    model: PreTrainedModel,
    tokens: Sequence[int],
    positions: Sequence[PositionId],
    ends: Sequence[int],
    wanted: Sequence[int],
) -> Tensor:
    """The logits after the tree's `wanted` nodes: [wanted, vocab]."""
    size = padded_length(len(tokens))
    padding = [0] * (size - len(tokens))  # these nodes see only themselves
    all_ends = [*ends, *range(len(tokens) + 1, size + 1)]
    mask = tree_mask(torch.tensor(all_ends, dtype=torch.int32, device=model.device))

    def attend(layer: AttentionLayer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return _flex(query, key, value, mask, layer.scale)[0].transpose(0, 1)

    return row_logits(model, [*tokens, *padding], [*positions, *padding], wanted, attend)


def padded_length(nodes: int) -> int:
    """The length of a tree's row in whole blocks. A single block would need a kernel of its own."""
    return _BLOCK * max(math.ceil(nodes / _BLOCK), 2)


def can_flex(model: PreTrainedModel) -> bool:
    """Whether the kernel compiles for this model's GPU and heads, and is right in both passes."""
    if model.device.type != "cuda":
        return False
    config = model.config.get_text_config()
    heads = config.num_attention_heads
    size = getattr(config, "head_dim", None) or config.hidden_size // heads
    kv_heads = getattr(config, "num_key_value_heads", None) or heads
    shares = pass_layout(model).head_shares
    own_heads = heads // shares, math.lcm(kv_heads, shares) // shares
    return _passes_check(model.device, attention_dtype(model), *own_heads, size)


def kernel_error(
    device: torch.device, dtype: torch.dtype, heads: int, kv_heads: int, size: int, nodes: int
) -> float:
    """The kernel's largest relative error against dense attention, on a trunk with branches."""
    order = torch.arange(nodes, device=device)
    ends = torch.where(order < 150, nodes, (order // 50 + 1) * 50).clamp(max=nodes).int()
    dense = (order <= order[:, None]) & (order[:, None] < ends)
    has_backward = device.type != "cpu"
    rng = torch.Generator().manual_seed(0)
    with torch.inference_mode(False), torch.set_grad_enabled(has_backward):
        shapes = [(1, count, nodes, size) for count in (heads, kv_heads, kv_heads)]
        inputs = [torch.randn(shape, generator=rng).to(device, dtype) for shape in shapes]
        query, key, value = (tensor.requires_grad_(has_backward) for tensor in inputs)

        def output_and_gradients(attend: Callable[..., Tensor]) -> list[Tensor]:
            output = attend(query, key, value, scale=size**-0.5)
            gradients = torch.autograd.grad(output.square().sum(), inputs) if has_backward else ()
            return [output, *gradients]

        actual = output_and_gradients(partial(_flex, mask=tree_mask(ends)))
        plain = partial(scaled_dot_product_attention, attn_mask=dense, enable_gqa=True)
        expected = output_and_gradients(plain)
    errors = [(a - b).abs().max() / b.abs().max() for a, b in zip(actual, expected, strict=True)]
    return float(torch.stack(errors).max().detach())


@cache
def _passes_check(
    device: torch.device, dtype: torch.dtype, heads: int, kv_heads: int, size: int
) -> bool:
    try:  # the second length makes it compile the kernel for any length
        errors = [kernel_error(device, dtype, heads, kv_heads, size, n * _BLOCK) for n in (3, 5)]
    except Exception as error:
        cause = describe(error)[:300]
    else:
        if all(error <= _TOLERANCE for error in errors):
            return True
        cause = f"it is off by {max(errors):.2g}"
    _log.warning("FlexAttention can't be used (%s). Results are the same, only slower.", cause)
    return False


def _flex(query: Tensor, key: Tensor, value: Tensor, mask: BlockMask, scale: float) -> Tensor:
    """Run the kernel. All tensors are [1, heads, nodes, head size]."""
    states = [state.contiguous() for state in (query, key, value)]  # or each layout would compile
    with torch.autocast(query.device.type, enabled=False):
        return _compiled()(*states, block_mask=mask, scale=scale, enable_gqa=True)


@cache
def _compiled() -> Callable[..., Tensor]:
    return torch.compile(flex_attention)


def _counts_and_indices(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """For each query block, how many key blocks it sees, and all indices with theirs first."""
    flags = blocks[None, None].int()
    return flags.sum(-1).int(), flags.argsort(dim=-1, descending=True, stable=True).int()
