"""Context parallelism, as in Ulysses (Jacobs et al. 2023): each rank runs a part of a tree's nodes.

For attention, the ranks trade their nodes for heads. So the tree's mask needs no change, and the
work is even whatever the tree's shape. At the end, every rank gets all nodes' last hidden states
and computes the whole loss. So the ranks' gradients add up to a multiple of the true one.
"""

import copy
import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.distributed import ProcessGroup
from transformers import PreTrainedModel

from envhub.integrations.transformers.forward.attention import Attend, AttentionLayer


def split_nodes(model: PreTrainedModel, group: ProcessGroup) -> None:
    """Divide the nodes of each tree that `model` runs among the ranks of `group`."""
    decoder = model.get_decoder()
    decoder.register_forward_pre_hook(partial(_take_own_nodes, group), with_kwargs=True)
    decoder.register_forward_hook(partial(_gather_nodes, group), with_kwargs=True)


def _take_own_nodes(
    group: ProcessGroup, decoder: nn.Module, args: Any, kwargs: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    if "tree_attention" not in kwargs:  # a plain row, which every rank runs whole
        return args, kwargs
    nodes = kwargs["input_ids"].shape[1]
    own = {}
    for name in ("input_ids", "position_ids"):
        padded = nn.functional.pad(kwargs[name], (0, -nodes % group.size()))
        own[name] = padded.chunk(group.size(), 1)[group.rank()]
    row = copy.copy(kwargs["tree_attention"])
    row.attend = partial(_attend_by_heads, group, row.attend, nodes)
    return args, kwargs | own | {"tree_attention": row}


def _gather_nodes(
    group: ProcessGroup, decoder: nn.Module, args: Any, kwargs: dict[str, Any], output: Any
) -> None:
    if "tree_attention" in kwargs:
        copies = output.last_hidden_state.expand(group.size(), -1, -1)
        output.last_hidden_state = _exchange(copies, group).flatten(0, 1)[None]


def _attend_by_heads(
    group: ProcessGroup,
    attend: Attend,
    nodes: int,
    layer: AttentionLayer,
    query: Tensor,
    key: Tensor,
    value: Tensor,
) -> Tensor:
    """An `Attend` for this rank's nodes, given that of the whole tree, which has `nodes` nodes."""
    ranks = group.size()

    def own_heads(states: Tensor) -> Tensor:
        """From [1, heads, own nodes, head size] to [1, own heads, nodes, head size]."""
        repeats = ranks // math.gcd(states.shape[1], ranks)  # KV heads may be fewer than ranks
        by_rank = states[0].repeat_interleave(repeats, 0).unflatten(0, (ranks, -1))
        return _exchange(by_rank, group).transpose(0, 1).flatten(1, 2)[None, :, :nodes]

    output = attend(layer, own_heads(query), own_heads(key), own_heads(value))
    by_rank = nn.functional.pad(output, (0, 0, 0, 0, 0, -nodes % ranks)).unflatten(0, (ranks, -1))
    return _exchange(by_rank, group).transpose(0, 1).flatten(1, 2)


def _exchange(parts: Tensor, group: ProcessGroup) -> Tensor:
    """Send `parts[n]` to rank `n`, and return what each rank sends here."""
    return _AllToAll.apply(parts, group)  # type: ignore[no-any-return, no-untyped-call]


class _AllToAll(torch.autograd.Function):
    """`_exchange`, whose backward pass is the same exchange."""

    @staticmethod
    def forward(ctx: Any, parts: Tensor, group: ProcessGroup) -> Tensor:
        ctx.group = group
        sent = parts.contiguous()
        received = torch.empty_like(sent)
        dist.all_to_all_single(received, sent, group=group)
        return received

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _exchange(gradient, ctx.group), None
