"""Guessing how a reply goes on. Agents mostly copy: a title, a place, an earlier action.

A pass through the model costs little more for a few tokens than for one, so it also runs a guess.
Each token is still drawn from the model's own logits. While they agree, the next logits are there.
"""

from collections.abc import Sequence

_MATCH_LENGTHS = (8, 4, 2, 1)


def guess(ids: Sequence[int], most: int) -> Sequence[int]:
    """What followed the last time that `ids` ended alike. A longer match gives a longer guess."""
    text = "".join(map(chr, ids))  # so that the search runs in C
    for length in _MATCH_LENGTHS:
        if (start := text.rfind(text[-length:], 0, -1)) >= 0:
            return ids[start + length : start + length + min(2 * length, most)]
    return ()
