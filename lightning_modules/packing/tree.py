"""Token sequences as a prefix tree, and a model's forward pass over one."""

import inspect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel

from envhub.agents.records.model_calls import shared_length
from envhub.integrations.transformers.forward.attention import (
    AttentionBlock,
    causal_attention,
    has_usual_attention,
    row_logits,
    tree_logits,
)
from envhub.integrations.transformers.forward.flex import can_flex, flex_logits
from envhub.integrations.transformers.forward.recurrence import Recurrence, Run, is_recurrent
from envhub.integrations.transformers.inputs.patches import (
    PositionId,
    has_grids,
    model_inputs,
    position_after,
)

Ids = tuple[int, ...]

CPU_BLOCK = 128  # nodes that share one call of attention
_GPU_BLOCK = 2048


@dataclass(frozen=True)
class PrefixTree:
    """A trie, with its nodes in depth-first order.

    Attributes:
        tokens: Each node's token.
        depths: Each node's position in the sequences that pass through it.
        ends: A node's descendants are the nodes after it and before its end.
        paths: The nodes of each sequence.
    """

    tokens: Sequence[int]
    depths: Sequence[int]
    ends: Sequence[int]
    paths: dict[Ids, Sequence[int]]

    @classmethod
    def of(cls, sequences: Iterable[Ids]) -> Self:
        tokens: list[int] = []
        depths: list[int] = []
        ends: dict[int, int] = {}
        paths: dict[Ids, Sequence[int]] = {}
        previous: Ids = ()
        path: list[int] = []
        for sequence in sorted(set(sequences)):  # each shares most with the one before
            shared = shared_length(previous, sequence)
            ends |= dict.fromkeys(path[shared:], len(tokens))
            path = [*path[:shared], *range(len(tokens), len(tokens) + len(sequence) - shared)]
            tokens += sequence[shared:]
            depths += range(shared, len(sequence))
            paths[sequence] = path
            previous = sequence
        return cls(tokens, depths, [ends.get(n, len(tokens)) for n in range(len(tokens))], paths)

    def __len__(self) -> int:
        return len(self.tokens)

    def logits(self, model: PreTrainedModel, nodes: Sequence[int]) -> Tensor:
        """The logits after each of `nodes`, given only its ancestors: [nodes, vocabulary]."""
        places = self._places() if has_grids(self.tokens) else self.depths
        recurrence = Recurrence(list(self.runs()), model.device) if is_recurrent(model) else None
        is_usual = has_usual_attention(model, max(self.depths) + 1)
        if is_usual and can_flex(model):
            return flex_logits(model, self.tokens, places, self.ends, nodes)
        is_on_cpu = model.device.type == "cpu"
        if is_usual and self.depths[-1] == len(self) - 1 and not is_on_cpu:  # it has no branches
            return row_logits(model, self.tokens, places, nodes, causal_attention)
        size = CPU_BLOCK if is_on_cpu else _GPU_BLOCK
        blocks = list(self.blocks(size, range(len(self))))
        return tree_logits(model, self.tokens, places, blocks, nodes, recurrence=recurrence)

    def chain_logits(self, model: PreTrainedModel, nodes: Sequence[int]) -> Tensor:
        """The `logits` of a tree without branches, from the plain row that any model takes."""
        row = model_inputs(model, self.tokens)
        wanted = torch.tensor(nodes, dtype=torch.long, device=model.device)
        trims = "logits_to_keep" in inspect.signature(model.forward).parameters
        options = {"logits_to_keep": wanted} if trims else {}
        logits: Tensor = model(**row, use_cache=False, **options).logits[0]
        return logits if trims else logits[wanted]

    def ending_with(self, tokens: Ids) -> Self:
        """The tree with `tokens` after its last node. Other nodes keep their numbers and logits."""
        *others, last = sorted(self.paths)
        return self.of([*others, last + tokens])

    def _places(self) -> list[PositionId]:
        places: list[PositionId] = []
        path: list[PositionId] = [-1]
        for token, depth in zip(self.tokens, self.depths, strict=True):
            path[depth + 1 :] = [position_after(path[depth], token)]
            places.append(path[-1])
        return places

    def ancestors(self, node: int) -> NDArray[np.intp]:
        """The node's ancestors, from the root down."""
        return np.flatnonzero(np.array(self.ends[:node]) > node)

    def blocks(self, size: int, span: range) -> Iterator[AttentionBlock]:
        """The attention blocks of `span`, of up to `size` nodes each.

        In depth-first order, a run of nodes sees only itself and its first node's ancestors.
        """
        ends = np.array(self.ends)
        depths = np.array(self.depths)
        start = span.start
        while start < span.stop:
            # A node that is much nearer to the root sees few of those ancestors, so it starts anew.
            is_far = depths[start : min(start + size, span.stop)] < depths[start] - size
            stop = start + int(np.append(is_far, True).argmax())
            keys = np.flatnonzero(ends[:stop] > start)
            nodes = np.arange(start, stop)[:, None]
            yield AttentionBlock(keys, (keys <= nodes) & (nodes < ends[keys]), depths[keys])
            start = stop

    def runs(self) -> Iterator[Run]:
        """The tree's stretches without branches. A state is named after the last node in it.

        No run has just one token. A recurrent layer would take that for a step of decoding, and
        use kernels that have no backward pass.
        """
        firsts = [n for n in range(1, len(self)) if self.ends[n] != self.ends[n - 1]]
        # By depth: the state from which a run starts there, and any node that must come first.
        openings: dict[int, tuple[int | None, list[int]]] = {0: (None, [])}
        for first, stop in itertools.pairwise([0, *firsts, len(self)]):
            last = stop - 1
            start, repeated = openings[self.depths[first]]
            nodes = [*repeated, *range(first, stop)]
            if self.ends[last] == stop:  # a leaf, so a further token does no harm
                yield Run(nodes if len(nodes) > 1 else nodes * 2, start, None)
            elif len(nodes) == 1:
                openings[self.depths[last] + 1] = start, nodes
            else:
                yield Run(nodes, start, last)
                openings[self.depths[last] + 1] = last, []
