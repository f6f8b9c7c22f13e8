"""Attention on a prefix tree, for sampling and for training.

A stock model runs one flat row of tokens from many sequences. The row is cut into blocks, and each
block attends only to the keys that it can see, so the cost follows the tree and not its square.
"""

import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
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
from envhub.integrations.transformers.forward.layers import pass_layout
from envhub.integrations.transformers.forward.recurrence import (
    Recurrence,
    cache_argument,
    enable_recurrence,
    is_recurrent,
)
from envhub.integrations.transformers.forward.windows import Window, windows_of
from envhub.integrations.transformers.inputs.patches import PositionId, model_inputs

# On ordinary input, the first runs SDPA, and the second runs the model's own eager attention.
_IMPLEMENTATION = "envhub_prefix_tree"
_EAGER_IMPLEMENTATION = "envhub_prefix_tree_eager"
_MIN_UNMASKED_PAIRS = 16_384  # fewer query-key pairs are not worth a kernel call of their own
_stock_attention = AttentionInterface()["sdpa"]


class AttentionBlock(NamedTuple):
    """The next `len(visible)` tokens of the row, and which of the `keys` each one sees."""

    keys: NDArray[np.intp]  # ascending indices into the row, or into the KV cache
    visible: NDArray[np.bool_]  # [tokens, keys]
    depths: NDArray[np.intp]  # how many ancestors each key has

    def within(self, window: Window | None) -> "AttentionBlock":
        """The block in which each token sees only those of its ancestors that are in `window`."""
        if window is None or self.depths.max() < window.size:
            return self
        starts = window.starts(np.array([np.count_nonzero(row) for row in self.visible]) - 1)
        visible = self.visible & (self.depths >= starts[:, None])
        seen = visible.any(0)
        return AttentionBlock(self.keys[seen], visible.compress(seen, 1), self.depths[seen])


class AttentionLayer(NamedTuple):
    """A layer's index, and how its attention differs from the usual one.

    Attributes:
        scale: The factor on the scores. Put on queries in half precision, it would round them.
        softcap: Scores are squashed to lie within this bound, as in Gemma 2.
        sinks: For each head, the score of a further key whose value is zero, as in gpt-oss.
    """

    number: int
    scale: float
    window: Window | None
    softcap: float | None
    sinks: Tensor | None


CacheUpdate = Callable[[int, Tensor, Tensor], tuple[Tensor, Tensor]]
"""Adds the row's keys and values to a layer's KV cache, and returns the whole of that cache.

All four tensors are [keys, KV heads, head size].
"""

Attend = Callable[[AttentionLayer, Tensor, Tensor, Tensor], Tensor]
"""Takes a layer and its queries, keys and values, each [1, heads, tokens, head size].
Returns the attention's output, [tokens, heads, head size]."""


class TreeRow:
    """What each attention layer is told about a row that holds a tree.

    It is neither a tuple nor a dataclass, or FSDP would search all its positions for tensors.
    """

    def __init__(
        self, model: PreTrainedModel, attend: Attend, positions: Sequence[PositionId]
    ) -> None:
        self.attend = attend
        self.positions = positions
        self.dtype = attention_dtype(model)
        self.windows = windows_of(model)

    def logits(self, model: PreTrainedModel, **inputs: Any) -> Tensor:
        """The logits of the row, whose tokens and positions are among the model's `inputs`."""
        no_mask = torch.zeros(1, 1, 1, 1, device=model.device)  # given a 4D mask, it builds none
        # The model passes `tree_attention` on to each layer.
        output = model(**inputs, attention_mask=no_mask, use_cache=False, tree_attention=self)
        logits: Tensor = output.logits[0]
        return logits


def enable_tree_attention(model: PreTrainedModel) -> None:
    """Let `model` take prefix trees. It still takes ordinary input."""
    enable_recurrence(model)
    if not (model.is_backend_compatible() or is_recurrent(model)):
        return
    decoder = model.get_decoder()  # and not the image encoder
    # SDPA knows neither of these. Some versions of transformers silently leave the cap out.
    has_softcap = getattr(decoder.config, "attn_logit_softcapping", None)
    has_sinks = any(hasattr(module, "sinks") for module in decoder.modules())
    if (has_softcap or has_sinks) and _implementation_of(model) in ("sdpa", "eager"):
        decoder.set_attn_implementation(_EAGER_IMPLEMENTATION)
    elif _implementation_of(model) == "sdpa":
        decoder.set_attn_implementation(_IMPLEMENTATION)


def has_usual_attention(model: PreTrainedModel, length: int) -> bool:
    """Whether every layer has the same causal attention over a sequence of `length` tokens."""
    if is_recurrent(model) or getattr(model.config.get_text_config(), "is_heterogeneous", False):
        return False  # Gemma 4's heads differ in size from layer to layer
    fits = all(length <= window.size for window in windows_of(model).values())
    return fits and _implementation_of(model) == _IMPLEMENTATION


def tree_logits(
    model: PreTrainedModel,
    tokens: Sequence[int],
    positions: Sequence[PositionId],
    blocks: Sequence[AttentionBlock],
    wanted: Sequence[int],
    update_cache: CacheUpdate | None = None,
    recurrence: Recurrence | None = None,
) -> Tensor:
    """The logits after the `wanted` tokens of a row that attends in `blocks`: [wanted, vocab]."""
    masked_within = masks_by_window(model, blocks)

    def attend(layer: AttentionLayer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        masked = masked_within(layer.window)
        keys = key[0].transpose(0, 1)
        values = value[0].transpose(0, 1)
        if update_cache:
            keys, values = update_cache(layer.number, keys, values)
        if query.device.type == "cpu" or layer.softcap or layer.sinks is not None:
            states = layer.scale * query[0].transpose(0, 1), keys, values
            return BlockAttention.apply(*states, masked, layer.sinks, layer.softcap)  # type: ignore[no-any-return, no-untyped-call]
        block_queries = query[0].split([len(block.mask) for block in masked], 1)
        outputs = [
            _sdpa(layer, queries, keys.index_select(0, seen), values.index_select(0, seen), mask)
            for queries, (seen, mask) in zip(block_queries, masked, strict=True)
        ]
        return torch.cat([output.transpose(0, 1) for output in outputs])

    return row_logits(model, tokens, positions, wanted, attend, recurrence)


def masks_by_window(
    model: PreTrainedModel, blocks: Sequence[AttentionBlock]
) -> Callable[[Window | None], list[MaskedBlock]]:
    """A function from a layer's window to its masked blocks, which layers of one kind share."""
    return cache(lambda window: [masked_block(model, block.within(window)) for block in blocks])


def masked_block(model: PreTrainedModel, block: AttentionBlock) -> MaskedBlock:
    """`block` with an additive mask. On a CPU, that omits many leading keys that all tokens see."""
    keys, visible, _ = block
    device = model.device
    if device.type == "cpu" and visible.size >= _MIN_UNMASKED_PAIRS:
        seen_by_all = np.append(visible.all(0), False).argmin()
        last_seen = len(keys) - 1 - visible[:, ::-1].argmax(1)  # each token keeps it in the mask
        unmasked = min(seen_by_all, last_seen.min()) // MAX_KEY_SPLITS * MAX_KEY_SPLITS
        if unmasked * len(visible) >= _MIN_UNMASKED_PAIRS:
            visible = visible[:, unmasked:]
    mask = torch.where(torch.from_numpy(visible).to(device), 0.0, -torch.inf)
    return MaskedBlock(torch.from_numpy(keys).to(device), mask.to(attention_dtype(model)))


def causal_attention(layer: AttentionLayer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """The `Attend` of a row without branches. It needs no masks, and no copies of keys."""
    keys = key[0].transpose(0, 1)
    values = value[0].transpose(0, 1)
    return _sdpa(layer, query[0], keys, values, None).transpose(0, 1)


def row_logits(
    model: PreTrainedModel,
    tokens: Sequence[int],
    positions: Sequence[PositionId],
    wanted: Sequence[int],
    attend: Attend,
    recurrence: Recurrence | None = None,
) -> Tensor:
    """The logits after a row's `wanted` tokens, with `attend` as attention: [wanted, vocab]."""
    is_replaced = _implementation_of(model) in (_IMPLEMENTATION, _EAGER_IMPLEMENTATION)
    if not is_replaced and recurrence is None:  # a recurrent model may have no attention at all
        raise NotImplementedError("its attention can't be replaced")
    return TreeRow(model, attend, positions).logits(
        model,
        **model_inputs(model, tokens, positions),
        logits_to_keep=torch.tensor(wanted, dtype=torch.long, device=model.device),
        **{} if recurrence is None else {cache_argument(model): recurrence},
    )


def attention_dtype(model: PreTrainedModel) -> torch.dtype:
    """The precision in which attention runs: autocast's if that is on, or else the model's."""
    device = model.device.type
    if torch.is_autocast_enabled(device):
        return torch.get_autocast_dtype(device)
    return pass_layout(model).dtype


def _implementation_of(model: PreTrainedModel) -> object:
    """The name of the model's attention. It is private in transformers, which has only a setter."""
    return model.config.get_text_config()._attn_implementation


def _layer_attention(
    ordinary: Callable[..., Any],
    module: Any,
    query: Tensor,  # [1, heads, tokens, head size], like key and value
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    tree_attention: TreeRow | None = None,
    **options: Any,
) -> Any:
    if tree_attention is None:
        return ordinary(module, query, key, value, attention_mask, **options)
    row = tree_attention
    number = module.layer_idx
    softcap = options.get("softcap")
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    layer = AttentionLayer(number, scale, row.windows.get(number), softcap, options.get("s_aux"))
    if getattr(module, "attn_temperature_tuning", False) and not module.use_rope:
        query = query * _llama4_correction(module, row.positions).to(query.device)
    output = row.attend(layer, query.to(row.dtype), key.to(row.dtype), value.to(row.dtype))
    return output[None], None


def _eager_attention(module: Any, *args: Any, **options: Any) -> Any:
    """The attention function that is defined beside the model's class."""
    return sys.modules[type(module).__module__].eager_attention_forward(module, *args, **options)


def _llama4_correction(module: Any, positions: Sequence[PositionId]) -> Tensor:
    """Factors for queries that Llama 4 scaled by their index in the row, not by their position."""
    places = torch.stack([torch.tensor(positions), torch.arange(len(positions))])
    right, applied = ((places + 1) // module.floor_scale).log1p() * module.attn_scale + 1
    factors: Tensor = right / applied
    return factors[:, None]


def _sdpa(
    layer: AttentionLayer, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None
) -> Tensor:
    """Attention of `queries`, [heads, tokens, size], over `keys`, [keys, KV heads, size].

    The KV heads go in as the batch. With `enable_gqa`, a CPU's threads would divide only the KV
    heads among them in the backward pass, and some would idle.
    """
    grouped = queries.unflatten(0, (keys.shape[1], -1))
    keys = keys.transpose(0, 1)[:, None].expand(-1, grouped.shape[1], -1, -1)
    values = values.transpose(0, 1)[:, None].expand(-1, grouped.shape[1], -1, -1)
    return torch.nn.functional.scaled_dot_product_attention(
        grouped, keys, values, mask, is_causal=mask is None, scale=layer.scale
    ).flatten(0, 1)


AttentionInterface.register(_IMPLEMENTATION, partial(_layer_attention, _stock_attention))
AttentionMaskInterface.register(_IMPLEMENTATION, AttentionMaskInterface()["sdpa"])
AttentionInterface.register(_EAGER_IMPLEMENTATION, partial(_layer_attention, _eager_attention))
AttentionMaskInterface.register(_EAGER_IMPLEMENTATION, AttentionMaskInterface()["eager"])
