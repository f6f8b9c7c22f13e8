"""Grouping the tokens that the KV cache lacks into forward passes and attention blocks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from envhub.integrations.transformers.forward.attention import AttentionBlock
from envhub.integrations.transformers.inputs.patches import PositionId, is_inside_image

_TOKENS_PER_PASS = 2048
_TOKENS_PER_BLOCK = 256
_BLOCK_COST = 8192  # the overhead of a block, in query-key pairs
_GATHER_COST = 16  # that of gathering one key for it


class TokenSpan(NamedTuple):
    """Consecutive tokens of one sequence that must go through the model."""

    tokens: Sequence[int]
    path: Sequence[int]  # the cache slots of the sequence, up to and including `tokens`
    positions: Sequence[PositionId]

    @property
    def slots(self) -> Sequence[int]:
        return self.path[-len(self.tokens) :]

    @property
    def parent(self) -> int | None:
        """The slot before the first token; None at the start of a sequence."""
        return self.path[-len(self.tokens) - 1] if len(self.path) > len(self.tokens) else None

    def pieces(self) -> Iterator["TokenSpan"]:
        """The span in parts that are short enough for one attention block."""
        before = len(self.path) - len(self.tokens)
        for start in range(0, len(self.tokens), _TOKENS_PER_BLOCK):
            stop = start + _TOKENS_PER_BLOCK
            path = self.path if stop >= len(self.tokens) else self.path[: before + stop]
            yield TokenSpan(self.tokens[start:stop], path, self.positions[start:stop])


def forward_passes(spans: Sequence[TokenSpan]) -> Iterator[list[TokenSpan]]:
    """The spans in order, in batches of bounded size that never split an image."""
    batch = list[TokenSpan]()
    tokens = 0
    for span in spans:
        is_full = batch and tokens + len(span.tokens) > _TOKENS_PER_PASS
        if is_full and not is_inside_image(span.tokens[0]):
            yield batch
            batch = []
            tokens = 0
        batch.append(span)
        tokens += len(span.tokens)
    yield batch


def attention_blocks(spans: Sequence[TokenSpan]) -> Iterator[AttentionBlock]:
    """The blocks of one pass. A span joins the block before it, unless a new block is cheaper."""
    members = list[TokenSpan]()
    keys = set[int]()
    queries = 0
    for span in (piece for whole in spans for piece in whole.pieces()):
        shared = len(keys.intersection(span.path))
        wasted_pairs = queries * (len(span.path) - shared) + len(span.tokens) * (len(keys) - shared)
        if wasted_pairs > _BLOCK_COST + _GATHER_COST * shared:
            yield _block(members)
            members = []
            keys = set()
            queries = 0
        members.append(span)
        keys.update(span.path)
        queries += len(span.tokens)
    yield _block(members)


def _block(spans: Sequence[TokenSpan]) -> AttentionBlock:
    paths = [np.array(span.path) for span in spans]
    keys = np.unique(np.concatenate(paths))
    visible = np.zeros((sum(len(span.tokens) for span in spans), len(keys)), bool)
    depths = np.empty_like(keys)
    row = 0
    for (tokens, _, _), path in zip(spans, paths, strict=True):
        columns = keys.searchsorted(path)
        mask = np.tri(len(tokens), len(path), len(path) - len(tokens), bool)
        visible[row : row + len(tokens), columns] = mask
        depths[columns] = np.arange(len(path))
        row += len(tokens)
    return AttentionBlock(keys, visible, depths)
