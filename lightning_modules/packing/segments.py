"""The update on a prefix tree of any size, a few hundred tokens at a time.

A segment is a run of the tree's nodes in depth-first order. It needs only the keys and values of
its first node's ancestors, and the sampler has just computed those. So the segments run forward
and backward one by one, from the last to the first, and each passes on the gradient of those keys
and values. The result is the whole tree's gradient, with one segment's activations in memory.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel

from envhub.integrations.transformers.forward.attention import (
    AttentionLayer,
    masks_by_window,
    row_logits,
)
from envhub.integrations.transformers.forward.cpu_attention import BlockAttention
from envhub.integrations.transformers.forward.layers import decoder_layers, forward_replaced
from envhub.integrations.transformers.sampling.decoders import ROOT, TreeDecoder
from envhub.lightning_modules.packing.packer import Pack
from envhub.lightning_modules.packing.tree import CPU_BLOCK, PrefixTree

_Nodes = NDArray[np.intp]


def cut(pack: Pack, size: int, cache: TreeDecoder) -> Iterator[tuple[Pack, Tensor]]:
    """The pack's segments of up to `size` nodes, each with the indices of its sampled tokens.

    Each must go through its backward pass before the next is taken. What `cache` lacks is computed.
    """
    drawn_from = np.array(pack.drawn_from, np.intp)
    tokens = np.array(pack.tokens, np.intp)
    decision_nodes = np.array([decision.node for decision in pack.decisions], np.intp)
    token_nodes = np.append(decision_nodes, 0)[drawn_from]  # forced tokens go with the root
    later = None
    for stop in range(len(pack.tree), 0, -size):
        start = max(stop - size, 0)
        decisions = np.flatnonzero((start <= decision_nodes) & (decision_nodes < stop))
        members = np.flatnonzero((start <= token_nodes) & (token_nodes < stop))
        sources = drawn_from[members]
        renumbered = np.where(sources < 0, -1, decisions.searchsorted(sources))
        later = Segment(pack.tree, range(start, stop), cache, later)
        part = replace(
            pack,
            tokens=tokens[members].tolist(),
            decisions=[pack.decisions[index] for index in decisions.tolist()],
            drawn_from=renumbered.tolist(),
            segment=later,
        )
        yield part, torch.from_numpy(members)


class Segment:
    """The `nodes` of a `tree`. `later` is the segment after it, whose backward pass is done."""

    def __init__(self, tree: PrefixTree, nodes: range, cache: TreeDecoder, later: "Segment | None"):
        self.nodes = nodes
        self._tree = tree
        self._cache = cache
        self._ancestors = tree.ancestors(nodes.start)
        self._keys: _Nodes = np.append(self._ancestors, nodes)
        self._slots = cache.slots_of([tree.tokens[node] for node in self._ancestors])
        # With room for the segment's keys, which saves joining the two.
        self._gathered = torch.tensor(self._slots + self._slots[:1] * len(nodes), dtype=torch.long)
        # By layer, the gradients of keys and values. All segments use the same tensors in turn.
        self._gradients: dict[int, Tensor] = later._gradients if later else {}
        self._most_keys: int = later._most_keys if later else max(tree.depths) + len(nodes)
        # The later segment's ancestors start as this one's do, and end with some of its nodes.
        later_keys = later._ancestors if later else self._ancestors[:0]
        self._common = int(later_keys.searchsorted(nodes.start))
        self._later_rows = torch.from_numpy(self._keys.searchsorted(later_keys[self._common :]))

    def logits(self, model: PreTrainedModel, nodes: Sequence[int]) -> Tensor:
        """The logits after each of `nodes`, which lie in this segment: [nodes, vocabulary]."""
        start = self.nodes.start
        stop = self.nodes.stop
        blocks = [
            block._replace(keys=self._keys.searchsorted(block.keys))
            for block in self._tree.blocks(CPU_BLOCK, self.nodes)
        ]
        masked_within = masks_by_window(model, blocks)

        def attend(layer: AttentionLayer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            states = (state[0].transpose(0, 1) for state in (layer.scale * query, key, value))
            options = masked_within(layer.window), layer.sinks, layer.softcap
            return BlockAttention.apply(*states, *options, self, layer.number)  # type: ignore[no-any-return, no-untyped-call]

        tokens = self._tree.tokens[start:stop]
        depths = self._tree.depths[start:stop]
        with self._frozen_layers_skipped(model):
            return row_logits(model, tokens, depths, [node - start for node in nodes], attend)

    def prepend(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """The ancestors' keys and values, followed by the segment's."""
        if not self._slots:
            return keys, values
        all_keys, all_values = self._cache.keys_and_values(layer, self._gathered)
        all_keys[len(self._slots) :] = keys
        all_values[len(self._slots) :] = values
        return all_keys, all_values

    def gradients(self, layer: int, keys: Tensor) -> Tensor:
        """The gradients that later segments have left for these keys and their values."""
        if layer not in self._gradients:
            self._gradients[layer] = torch.zeros(2, self._most_keys, *keys.shape[1:])
        gradients = self._gradients[layer]
        moved = gradients[:, self._common : self._common + len(self._later_rows)].clone()
        gradients[:, self._common : len(keys)] = 0
        return gradients.index_copy_(1, self._later_rows, moved)[:, : len(keys)]

    def _frozen_layers_skipped(self, model: PreTrainedModel) -> AbstractContextManager[None]:
        """A context in which frozen layers return their cached output, if the cache has it."""
        if getattr(model.config.get_text_config(), "num_kv_shared_layers", 0):
            return nullcontext()  # Gemma 4's upper layers also need the keys of lower layers
        layer = self._cache.kept_layer
        slots = None if layer is None else self._own_slots()
        outputs = None if slots is None else self._cache.kept_outputs(torch.tensor(slots))
        if layer is None or outputs is None:
            return nullcontext()
        states = outputs[None].to(model.dtype)
        return forward_replaced(list(decoder_layers(model))[: layer + 1], lambda *_, **__: states)

    def _own_slots(self) -> list[int] | None:
        """The cache slots of the segment's nodes; None if the cache has dropped any."""
        path = [ROOT, *self._slots]
        slots = []
        for node in self.nodes:
            depth = self._tree.depths[node]
            slot = self._cache.find(path[depth], self._tree.tokens[node])
            if slot is None:
                return None
            path[depth + 1 :] = [slot]
            slots.append(slot)
        return slots
