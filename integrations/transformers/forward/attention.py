"""Attention on a prefix tree, for sampling and for training.

A stock model runs one flat row of tokens from many sequences. The row is cut into blocks, and each
block attends only to the keys that it can see, so the cost follows the tree and not its square.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

from envhub.integrations.transformers.forward.cpu_attention import (
    MAX_KEY_SPLITS,
    BlockAttention,
    MaskedBlock,
)
from envhub.integrations.transformers.inputs.patches import PositionId, model_inputs

_IMPLEMENTATION = "envhub_prefix_tree"
_MIN_UNMASKED_PAIRS = 16_384  # fewer query-key pairs are not worth a kernel call of their own
_stock_attention = AttentionInterface()["sdpa"]


class AttentionBlock(NamedTuple):
    """The next `len(visible)` tokens of the row, and which of the `keys` each one sees."""

    keys: NDArray[np.intp]  # ascending indices into the row, or into the KV cache
    visible: NDArray[np.bool_]  # [tokens, keys]


CacheUpdate = Callable[[int, Tensor, Tensor], tuple[Tensor, Tensor]]
"""Adds the row's keys and values to a layer's KV cache, and returns the whole of that cache.

All four tensors are [keys, KV heads, head size].
"""

Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]
"""Takes a layer's index and its scaled queries, keys and values, each [1, heads, tokens, head
size]. Returns the attention's output, [tokens, heads, head size]."""


def enable_tree_attention(model: PreTrainedModel) -> None:
    """Let `model` take prefix trees. On ordinary input it still runs SDPA."""
    if _implementation_of(model) == "sdpa" and model.is_backend_compatible():
        model.get_decoder().set_attn_implementation(_IMPLEMENTATION)  # not the image encoder's


def tree_logits(
    model: PreTrainedModel,
    tokens: Sequence[int],
    positions: Sequence[PositionId],
    blocks: Sequence[AttentionBlock],
    wanted: Sequence[int],
    update_cache: CacheUpdate | None = None,
) -> Tensor:
    """The logits after the `wanted` tokens of a row that attends in `blocks`: [wanted, vocab]."""
    masked = [masked_block(model, block) for block in blocks]

    def attend(layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        keys = key[0].transpose(0, 1)
        values = value[0].transpose(0, 1)
        if update_cache:
            keys, values = update_cache(layer, keys, values)
        if model.device.type == "cpu":
            return BlockAttention.apply(query[0].transpose(0, 1), keys, values, masked)  # type: ignore[no-any-return, no-untyped-call]
        block_queries = query[0].split([len(block.mask) for block in masked], 1)
        outputs = [
            _sdpa(queries, keys.index_select(0, seen), values.index_select(0, seen), mask)
            for queries, (seen, mask) in zip(block_queries, masked, strict=True)
        ]
        return torch.cat([output.transpose(0, 1) for output in outputs])

    return row_logits(model, tokens, positions, wanted, attend)


def masked_block(model: PreTrainedModel, block: AttentionBlock) -> MaskedBlock:
    """`block` with an additive mask. On a CPU, that omits many leading keys that all tokens see."""
    keys, visible = block
    if model.device.type == "cpu":
        seen_by_all = visible.all(0).cumprod().sum()
        last_seen = len(keys) - 1 - visible[:, ::-1].argmax(1)  # each token keeps it in the mask
        unmasked = min(seen_by_all, last_seen.min()) // MAX_KEY_SPLITS * MAX_KEY_SPLITS
        if unmasked * len(visible) >= _MIN_UNMASKED_PAIRS:
            visible = visible[:, unmasked:]
    mask = torch.where(torch.from_numpy(visible).to(model.device), 0.0, -torch.inf)
    return MaskedBlock(torch.from_numpy(keys).to(model.device), mask.to(attention_dtype(model)))


def causal_attention(layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """The `Attend` of a row without branches. It needs no masks, and no copies of keys."""
    return _sdpa(query[0], key[0].transpose(0, 1), value[0].transpose(0, 1), None).transpose(0, 1)


def row_logits(
    model: PreTrainedModel,
    tokens: Sequence[int],
    positions: Sequence[PositionId],
    wanted: Sequence[int],
    attend: Attend,
) -> Tensor:
    """The logits after a row's `wanted` tokens, with `attend` as attention: [wanted, vocab]."""
    if _implementation_of(model) != _IMPLEMENTATION:
        raise NotImplementedError("its attention can't be replaced")
    device = model.device
    logits: Tensor = model(
        **model_inputs(model, tokens, positions),
        attention_mask=torch.zeros(1, 1, 1, 1, device=device),  # given a 4D mask, it builds none
        logits_to_keep=torch.tensor(wanted, dtype=torch.long, device=device),
        use_cache=False,
        tree_attention=(attend, attention_dtype(model)),  # the model passes it on to each layer
    ).logits[0]
    return logits


def attention_dtype(model: PreTrainedModel) -> torch.dtype:
    """The precision in which attention runs: autocast's if that is on, or else the model's."""
    device = model.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else model.dtype


def _implementation_of(model: PreTrainedModel) -> object:
    """The name of the model's attention. It is private in transformers, which has only a setter."""
    return model.config.get_text_config()._attn_implementation


def _layer_attention(
    module: Any,
    query: Tensor,  # [1, heads, tokens, head size], like key and value
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    tree_attention: tuple[Attend, torch.dtype] | None = None,
    **options: Any,
) -> Any:
    if tree_attention is None:
        return _stock_attention(module, query, key, value, attention_mask, **options)
    attend, dtype = tree_attention
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    output = attend(module.layer_idx, (query * scale).to(dtype), key.to(dtype), value.to(dtype))
    return output[None], None


def _sdpa(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    """Attention of `queries`, [heads, tokens, size], over `keys`, [keys, KV heads, size].

    The KV heads go in as the batch. With `enable_gqa`, a CPU's threads would divide only the KV
    heads among them in the backward pass, and some would idle.
    """
    grouped = queries.unflatten(0, (keys.shape[1], -1))
    keys = keys.transpose(0, 1)[:, None].expand(-1, grouped.shape[1], -1, -1)
    values = values.transpose(0, 1)[:, None].expand(-1, grouped.shape[1], -1, -1)
    return torch.nn.functional.scaled_dot_product_attention(
        grouped, keys, values, mask, is_causal=mask is None, scale=1.0
    ).flatten(0, 1)


AttentionInterface.register(_IMPLEMENTATION, _layer_attention)
AttentionMaskInterface.register(_IMPLEMENTATION, AttentionMaskInterface()["sdpa"])
