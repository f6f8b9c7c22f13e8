"""Attention on a prefix tree, for sampling and for training.

A stock model runs one flat row of tokens from many sequences. The row is cut into blocks, each of
which attends to just the keys that it can see, so the cost follows the tree and not its square.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from envhub.integrations.transformers.forward.cpu_attention import (
    KEY_SHARES,
    BlockAttention,
    MaskedBlock,
)
from envhub.integrations.transformers.inputs.patches import Place, model_inputs

_IMPLEMENTATION = "envhub_prefix_tree"
_PAIRS_WORTH_A_CALL = 16_384  # of queries and keys that need no mask


class Block(NamedTuple):
    """The next `len(visible)` tokens of the row, and which of the `keys` each one sees."""

    keys: NDArray[np.intp]
    visible: NDArray[np.bool_]  # [tokens, keys]


KeyStore = Callable[[int, Tensor, Tensor], tuple[Tensor, Tensor]]
"""From a layer and the row's keys and values to all that blocks index: [keys, heads, size]."""


Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]
"""From a layer and its scaled queries, keys and values, [1, heads, tokens, size], to the output,
[tokens, heads, size]."""


@dataclass(frozen=True)
class _Plan:
    attend: Attend
    dtype: torch.dtype


def install(model: PreTrainedModel) -> None:
    """Let `model` take trees. On ordinary input it goes on running SDPA as before."""
    config = model.config.get_text_config()  # an image encoder keeps its own attention
    if config._attn_implementation == "sdpa" and model.is_backend_compatible():
        config._attn_implementation = _IMPLEMENTATION


def tree_logits(
    model: PreTrainedModel,
    tokens: Sequence[int],
    positions: Sequence[Place],
    blocks: Sequence[Block],
    wanted: Sequence[int],
    store: KeyStore | None = None,
) -> Tensor:
    """The logits after the row's `wanted` tokens: [wanted, vocabulary]."""
    masked = [with_mask(model, block) for block in blocks]

    def attend(layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        keys = key[0].transpose(0, 1)
        values = value[0].transpose(0, 1)
        if store:
            keys, values = store(layer, keys, values)
        if model.device.type == "cpu":
            output: Tensor = BlockAttention.apply(  # type: ignore[no-untyped-call]
                query[0].transpose(0, 1), keys, values, masked
            )
            return output
        parts = query[0].split([len(block.mask) for block in masked], 1)
        outputs = [
            _attend(part, keys.index_select(0, own), values.index_select(0, own), mask)
            for part, (own, mask) in zip(parts, masked, strict=True)
        ]
        return torch.cat([output.transpose(0, 1) for output in outputs])

    return row_logits(model, tokens, positions, wanted, attend)


def with_mask(model: PreTrainedModel, block: Block) -> MaskedBlock:
    """On a CPU, the mask leaves out the first keys if all tokens see them and they are many."""
    keys, visible = block
    if model.device.type == "cpu":
        last_seen = len(keys) - 1 - visible[:, ::-1].argmax(1)
        common = min(visible.all(0).cumprod().sum(), last_seen.min()) // KEY_SHARES * KEY_SHARES
        visible = visible[:, common:] if common * len(visible) >= _PAIRS_WORTH_A_CALL else visible
    mask = torch.where(torch.from_numpy(visible).to(model.device), 0.0, -torch.inf)
    return MaskedBlock(torch.from_numpy(keys).to(model.device), mask.to(attention_dtype(model)))


def causal(layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """The `Attend` of a row without branches. It needs no masks, and no copies of keys."""
    return _attend(query[0], key[0].transpose(0, 1), value[0].transpose(0, 1), None).transpose(0, 1)


def row_logits(
    model: PreTrainedModel,
    tokens: Sequence[int],
    positions: Sequence[Place],
    wanted: Sequence[int],
    attend: Attend,
) -> Tensor:
    """The same, with `attend` in place of the model's attention."""
    if model.config.get_text_config()._attn_implementation != _IMPLEMENTATION:
        raise NotImplementedError("its attention can't be replaced")
    device = model.device
    logits: Tensor = model(
        **model_inputs(model, tokens, positions),
        attention_mask=torch.zeros(1, 1, 1, 1, device=device),  # given a 4D mask, it builds none
        logits_to_keep=torch.tensor(wanted, dtype=torch.long, device=device),
        use_cache=False,
        tree_plan=_Plan(attend, attention_dtype(model)),
    ).logits[0]
    return logits


def attention_dtype(model: PreTrainedModel) -> torch.dtype:
    kind = model.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else model.dtype


def _attention(
    module: Any,
    query: Tensor,  # [1, heads, tokens, head size], like key and value
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    tree_plan: _Plan | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if tree_plan is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    states = (state.to(tree_plan.dtype) for state in (query * scale, key, value))
    return tree_plan.attend(module.layer_idx, *states)[None], None


def _attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    """From [heads, tokens, size] and [keys, key heads, size] to [heads, tokens, size].

    Key heads go in as the batch. With `enable_gqa`, a CPU's threads would share out only those in
    the backward pass, and some would idle.
    """
    grouped = queries.unflatten(0, (keys.shape[1], -1))
    keys, values = (
        s.transpose(0, 1)[:, None].expand(-1, grouped.shape[1], -1, -1) for s in (keys, values)
    )
    return torch.nn.functional.scaled_dot_product_attention(
        grouped, keys, values, mask, is_causal=mask is None, scale=1.0
    ).flatten(0, 1)


AttentionInterface.register(_IMPLEMENTATION, _attention)
AttentionMaskInterface.register(_IMPLEMENTATION, sdpa_mask)
