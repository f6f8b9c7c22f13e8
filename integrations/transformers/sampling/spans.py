"""Grouping the tokens that the KV cache lacks into forward passes and attention blocks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from envhub.integrations.transformers.forward.attention import AttentionBlock
from envhub.integrations.transformers.inputs.patches import PositionId, is_inside_image

_TOKENS_PER_PASS = 2048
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


def forward_passes(spans: Sequence[TokenSpan]) -> Iterator[list[TokenSpan]]:
    """The spans in order, in batches of bounded size that never split an image."""
    batch = list[TokenSpan]()
    tokens = 0
    for span in spans:
        if tokens + len(span.tokens) > _TOKENS_PER_PASS and not is_inside_image(span.tokens[0]):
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
    for span in spans:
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
    keys = np.unique(np.concatenate([span.path for span in spans]))
    visible = np.zeros((sum(len(span.tokens) for span in spans), len(keys)), bool)
    row = 0
    for tokens, path, _ in spans:
        mask = np.tri(len(tokens), len(path), len(path) - len(tokens), bool)
        visible[row : row + len(tokens), keys.searchsorted(path)] = mask
        row += len(tokens)
    return AttentionBlock(keys, visible)
