"""Decoding on a GPU, where launching a kernel costs more than padding its input."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import PreTrainedModel

from envhub.integrations.transformers.forward.attention import (
    AttentionLayer,
    TreeRow,
    has_usual_attention,
    row_logits,
)
from envhub.integrations.transformers.inputs.patches import PositionId, has_images
from envhub.integrations.transformers.sampling.cuda_graphs import CUDAGraphs
from envhub.integrations.transformers.sampling.decoders import Cursor, TreeDecoder
from envhub.integrations.transformers.sampling.span_tables import (
    SpanTable,
    attend_by_tables,
    padded_table,
    span_tables,
)
from envhub.integrations.transformers.sampling.spans import TokenSpan, joined

HEADROOM = 5 / 4
"""The cache's capacity over what a batch needs, where that is more than it was given."""

_GRAPH_TOKENS = range(16, 257)  # a larger pass keeps the GPU busy without a graph
_GRAPH_FEWEST_KEYS = 512
_GRAPH_PAIRS = 1 << 19  # in a graph, each token gathers its own keys
# cuDNN, the first choice on an H100, builds a kernel for every new shape.
_KERNELS = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class GPUDecoder(TreeDecoder):
    """A `TreeDecoder` whose passes have a few padded attention kernels, and run as CUDA graphs.

    Graphs need the cache to stay in its place, so it grows in large steps and never shrinks.
    """

    takes_drafts = False  # each draft token would gather all of its sequence's keys again

    def __init__(self, model: PreTrainedModel, capacity: int) -> None:
        super().__init__(model, capacity)
        self._graphs = CUDAGraphs(model.device)

    def shrink(self) -> None:
        """Keep the cache's memory."""

    def _evict_all_but(self, cursors: Sequence[Cursor]) -> None:
        super()._evict_all_but(cursors)
        needed = len(self._children) + sum(len(c.ids) - len(c.slots) for c in cursors)
        self._capacity = max(self._capacity, int(HEADROOM * needed))  # or every step would evict

    def _grown_size(self) -> int:
        return max(min(2 * self._size, self._capacity), self._size)

    def _logits(self, spans: Sequence[TokenSpan], rows: Sequence[int]) -> Tensor:
        if any(len(tensor) < self._size for tensor in self._tensors.values()):
            self._graphs.clear()
        longest = max(len(span.path) for span in spans)
        if self.kept_layer is not None or not has_usual_attention(self._model, longest):
            return super()._logits(spans, rows)
        tokens = [token for span in spans for token in span.tokens]
        size = _power_of_two(max(len(tokens), _GRAPH_TOKENS.start))
        keys = _power_of_two(max(longest, _GRAPH_FEWEST_KEYS))
        with sdpa_kernel(_KERNELS):
            if size in _GRAPH_TOKENS and size * keys <= _GRAPH_PAIRS and not has_images(tokens):
                return self._logits_by_graph(spans, size, keys)[list(rows)]
            return self._logits_by_tables(spans, rows)

    def _logits_by_tables(self, spans: Sequence[TokenSpan], rows: Sequence[int]) -> Tensor:
        device = self._model.device
        tokens, slots, positions = joined(spans)
        tables = [SpanTable(*(part.to(device) for part in table)) for table in span_tables(spans)]
        attend = partial(self._attend, torch.tensor(slots, device=device), tables)
        return row_logits(self._model, tokens, positions, rows, attend)

    def _logits_by_graph(self, spans: Sequence[TokenSpan], size: int, keys: int) -> Tensor:
        """The logits of all tokens. The last token is repeated until there are `size`."""
        singles = [single for span in spans for single in span.pieces(1)]
        singles += singles[-1:] * (size - len(singles))
        tokens, slots, positions = joined(singles)
        inputs = torch.tensor([tokens, slots, positions])
        table = padded_table(singles, range(size), keys)
        return self._graphs.run(partial(self._padded_pass, positions), (inputs, *table))

    def _padded_pass(
        self, positions: Sequence[PositionId], inputs: Tensor, *table: Tensor
    ) -> Tensor:
        ids, slots, position_ids = inputs
        row = TreeRow(self._model, partial(self._attend, slots, [SpanTable(*table)]), positions)
        return row.logits(self._model, input_ids=ids[None], position_ids=position_ids[None])

    def _attend(
        self,
        slots: Tensor,
        tables: Sequence[SpanTable],
        layer: AttentionLayer,
        *states: Tensor,
    ) -> Tensor:
        queries, keys, values = (state[0].transpose(0, 1) for state in states)
        keys, values = self._update_cache(slots, layer.number, keys, values)
        return attend_by_tables(tables, queries, keys, values, layer.scale)


def _power_of_two(number: int) -> int:
    """The smallest power of two that is at least `number`."""
    return 1 << (number - 1).bit_length()
