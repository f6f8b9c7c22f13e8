"""Grouping the tokens that the KV cache lacks into forward passes and attention blocks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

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

    def pieces(self, size: int = _TOKENS_PER_BLOCK) -> Iterator["TokenSpan"]:
        """The span in parts of up to `size` tokens, by default enough for one attention block."""
        before = len(self.path) - len(self.tokens)
        for start in range(0, len(self.tokens), size):
            stop = start + size
            path = self.path if stop >= len(self.tokens) else self.path[: before + stop]
            yield TokenSpan(self.tokens[start:stop], path, self.positions[start:stop])


def joined(spans: Sequence[TokenSpan]) -> tuple[list[int], list[int], list[PositionId]]:
    """The tokens of all spans in one row, their slots, and their positions."""
    return (
        [token for span in spans for token in span.tokens],
        [slot for span in spans for slot in span.slots],
        [position for span in spans for position in span.positions],
    )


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
    pieces = [piece for span in spans for piece in span.pieces()]
    paths = [np.asarray(piece.path) for piece in pieces]
    is_key = np.zeros(max(path.max() for path in paths) + 1, bool)  # by slot
    members: list[tuple[int, NDArray[np.intp]]] = []
    keys = 0
    queries = 0
    for piece, path in zip(pieces, paths, strict=True):
        tokens = len(piece.tokens)
        shared = int(np.count_nonzero(is_key[path]))
        wasted_pairs = queries * (len(path) - shared) + tokens * (keys - shared)
        if wasted_pairs > _BLOCK_COST + _GATHER_COST * shared:
            yield _block(members, is_key)
            members = []
            is_key[:] = False
            keys = queries = shared = 0
        members.append((tokens, path))
        is_key[path] = True
        keys += len(path) - shared
        queries += tokens
    yield _block(members, is_key)


def _block(
    members: Sequence[tuple[int, NDArray[np.intp]]], is_key: NDArray[np.bool_]
) -> AttentionBlock:
    """The block of its `members`, each of which is a number of tokens at the end of a path."""
    keys = np.flatnonzero(is_key)
    column_of = np.empty(len(is_key), np.intp)
    column_of[keys] = np.arange(len(keys))
    visible = np.zeros((sum(tokens for tokens, _ in members), len(keys)), bool)
    depths = np.empty_like(keys)
    row = 0
    for tokens, path in members:
        columns = column_of[path]
        visible[row : row + tokens, columns] = np.tri(tokens, len(path), len(path) - tokens, bool)
        depths[columns] = np.arange(len(path))
        row += tokens
    return AttentionBlock(keys, visible, depths)
