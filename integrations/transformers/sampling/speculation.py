"""Speculative decoding by prompt lookup. Agents mostly copy: a title, a place, an earlier action.

A forward pass costs little more for a few tokens than for one, so it also runs a draft of the next
tokens. Each token is still drawn from the model's own logits, so a draft never changes a reply.
"""

import struct
from collections.abc import Sequence

_MATCH_LENGTHS = (8, 4, 2, 1)


def propose_draft(ids: Sequence[int], limit: int) -> Sequence[int]:
    """What followed the latest earlier match of the end of `ids`, and more for a longer match."""
    # One character for each token, so that the search runs in C.
    text = struct.pack(f"<{len(ids)}I", *ids).decode("utf-32-le", "surrogatepass")
    for length in _MATCH_LENGTHS:
        if (start := text.rfind(text[-length:], 0, -1)) >= 0:
            return ids[start + length : start + length + min(2 * length, limit)]
    return ()
