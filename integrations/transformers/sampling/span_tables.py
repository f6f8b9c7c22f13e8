"""Attention for many spans in one kernel, each span over its own path through the KV cache."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from envhub.integrations.transformers.sampling.spans import TokenSpan

_ALIGNMENT = 16  # of a mask's rows, which the kernel would otherwise copy
_BYTES_PER_KERNEL = 256 << 20  # of gathered keys and values, and of the mask


class SpanTable(NamedTuple):
    """Spans that are padded to one size. A span repeats its last token, and a path its first slot.

    Attributes:
        rows: [spans, tokens], each token's index in the pass.
        paths: [spans, keys], each span's slots from the root down.
        lengths: [spans, tokens], how many of its span's slots each token sees.
    """

    rows: Tensor
    paths: Tensor
    lengths: Tensor


def padded_table(spans: Sequence[TokenSpan], starts: Sequence[int], keys: int) -> SpanTable:
    """The table of `spans`, whose first tokens have the indices `starts` in the pass."""
    counts = np.array([[len(span.tokens)] for span in spans])
    offsets = np.minimum(np.arange(counts.max()), counts - 1)
    paths = np.empty((len(spans), keys), np.int32)
    for path, span in zip(paths, spans, strict=True):
        path[: len(span.path)] = span.path
        path[len(span.path) :] = span.path[0]  # an unused slot may hold NaN, which no mask hides
    lengths = np.array([[len(span.path)] for span in spans]) - counts + offsets + 1
    return SpanTable(*map(torch.from_numpy, (np.array(starts)[:, None] + offsets, paths, lengths)))


def span_tables(spans: Sequence[TokenSpan]) -> Iterator[SpanTable]:
    """The tables of one pass. Spans in a table differ in length by less than a factor of 4."""
    pieces = [piece for span in spans for piece in span.pieces()]
    counts = np.array([len(piece.tokens) for piece in pieces])
    starts = counts.cumsum() - counts
    classes = np.ceil(np.log2(counts) / 2)
    for size_class in np.unique(classes):
        chosen = np.flatnonzero(classes == size_class)
        members = [pieces[n] for n in chosen]
        keys = _ALIGNMENT * math.ceil(max(len(piece.path) for piece in members) / _ALIGNMENT)
        yield padded_table(members, starts[chosen].tolist(), keys)


def attend_by_tables(
    tables: Sequence[SpanTable], queries: Tensor, keys: Tensor, values: Tensor, scale: float
) -> Tensor:
    """Attention of `queries`, [tokens, heads, size], over a cache of [slots, KV heads, size]."""
    output = queries.new_empty(*queries.shape[:2], values.shape[2])
    sharing = queries.shape[1] // keys.shape[1]
    for table in tables:
        per_key = 2 * keys.shape[1] * keys.shape[2] + 2 * sharing * table.rows.shape[1]
        per_span = table.paths.shape[1] * per_key * keys.itemsize
        spans = max(_BYTES_PER_KERNEL // per_span, 1)
        for part in map(SpanTable, *(tensor.split(spans) for tensor in table)):
            attended = _attend(part, queries[part.rows], keys, values, scale)
            output.index_copy_(0, part.rows.flatten(), attended.flatten(0, 1))
    return output


def _attend(
    table: SpanTable, queries: Tensor, keys: Tensor, values: Tensor, scale: float
) -> Tensor:
    """`queries` and the result are [spans, tokens, heads, size].

    The heads that share a KV head go in as further queries, so that its keys are read once.
    """
    _, tokens, heads, _ = queries.shape
    kv_heads = keys.shape[1]
    grouped = queries.unflatten(2, (kv_heads, -1)).transpose(1, 2).flatten(2, 3)
    lengths = table.lengths[:, :, None].expand(-1, -1, heads // kv_heads).flatten(1)
    visible = torch.arange(table.paths.shape[1], device=keys.device) < lengths[:, None, :, None]
    own_keys, own_values = (
        cache.index_select(0, table.paths.flatten()).unflatten(0, table.paths.shape).transpose(1, 2)
        for cache in (keys, values)
    )
    output = scaled_dot_product_attention(grouped, own_keys, own_values, visible, scale=scale)
    return torch.unflatten(output, 2, (tokens, -1)).transpose(1, 2).flatten(2, 3)
