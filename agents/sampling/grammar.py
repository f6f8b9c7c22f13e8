"""Constrained decoding: which tokens may follow the start of a reply.

Samplers and the trainer share this code, so they renormalize over the same tokens.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from envhub.actions import NOT_IN_FREE_TEXT, literal_parts
from envhub.agents.records.model_calls import Constraint

_SLOT = -1  # in a choice's tokens: one token of free text
_MORE = -2  # any further ones


class Vocabulary(Protocol):
    """What a grammar needs of a tokenizer."""

    end_of_turn: int
    stop_ids: frozenset[int]

    def encode(self, text: str) -> list[int]:
        """The tokens of `text`, with any special ones that it spells out."""

    def token_texts(self) -> list[str]:
        """Each token's text, by id. A special token's is empty."""


class AllowedTokens(NamedTuple):
    """The tokens that may come next: those in `ids` and, if `free`, any with nothing `banned`.

    A large set that is not free text is in `bits`, which has a bit for each token, highest first.
    """

    ids: tuple[int, ...]
    free: bool
    banned: str = NOT_IN_FREE_TEXT
    bits: bytes = b""

    @property
    def is_listed(self) -> bool:
        """Whether `ids` has all the allowed tokens."""
        return not (self.free or self.bits)

    @property
    def forced(self) -> bool:
        """Whether there is no choice. Such a token has log-prob 0 and needs no forward pass."""
        return len(self.ids) == 1 and self.is_listed


class Grammar:
    """Turns a `Constraint` into the tokens that are allowed at each step, for one tokenizer.

    Fixed text must be spelled as the tokenizer spells it. Free text may be spelled in any way.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._spell = lru_cache(1 << 14)(self._spell_choice)
        self._remainders = lru_cache(1 << 14)(self._find_remainders)
        self._is_free = lru_cache(8)(self._find_free)

    def allowed(self, constraint: Constraint, ids: Sequence[int]) -> AllowedTokens:
        """The tokens that may follow `ids`, the reply so far."""
        room = constraint.max_tokens - len(ids)
        fixed = set()
        free = False
        for first, *rest in self._remainders(constraint, tuple(ids)):
            if first >= 0:
                fixed.add(first)
            elif first == _SLOT or _shortest(rest) < room:
                free = True
        return AllowedTokens(tuple(sorted(fixed)), free, constraint.banned)

    def permits(self, allowed: AllowedTokens, token: int) -> bool:
        """Whether `token` is among the `allowed` tokens."""
        if allowed.bits:
            return bool(self.mask(allowed, token + 1)[token])
        is_free = self._is_free(allowed.banned)
        is_free_text = allowed.free and token < len(is_free) and is_free[token]
        return token in allowed.ids or bool(is_free_text)

    def mask(self, allowed: AllowedTokens, size: int) -> NDArray[np.bool_]:
        """`allowed` as a mask over `size` logits, which may outnumber the tokenizer's tokens."""
        if allowed.bits:
            return np.unpackbits(np.frombuffer(allowed.bits, np.uint8), count=size).view(bool)
        mask = np.zeros(size, bool)
        if allowed.free:
            is_free = self._is_free(allowed.banned)
            mask[: len(is_free)] = is_free[:size]
        mask[list(allowed.ids)] = True
        return mask

    def _find_free(self, characters: str) -> NDArray[np.bool_]:
        banned = frozenset(characters)
        return np.array([bool(t) and banned.isdisjoint(t) for t in self._vocabulary.token_texts()])

    def _spell_choice(self, choice: str) -> tuple[int, ...]:
        first, *others = map(self._vocabulary.encode, literal_parts(choice))
        spelling = first + [token for part in others for token in (_SLOT, _MORE, *part)]
        if spelling and spelling[-1] in self._vocabulary.stop_ids:  # a call may have its own end
            return tuple(spelling)
        return (*spelling, self._vocabulary.end_of_turn)

    def _find_remainders(
        self, constraint: Constraint, ids: tuple[int, ...]
    ) -> frozenset[tuple[int, ...]]:
        """What is left of each choice that `ids` can be the start of.

        Callers walk a reply from its start, so the recursion stops at once, in the cache.
        """
        if not ids:
            return frozenset(map(self._spell, constraint.choices))
        token = ids[-1]
        room = constraint.max_tokens - len(ids) + 1
        found = set()
        for remainder in self._remainders(constraint, ids[:-1]):
            first = remainder[0]
            rest = remainder[1:]
            if first == token and rest:
                found.add(rest)
            elif first < 0 and self._is_free(constraint.banned)[token]:
                if first == _SLOT:
                    found |= {rest, rest[1:]}
                elif _shortest(rest) < room:
                    found |= {remainder, rest}
        return frozenset(found)


def _shortest(spelling: Sequence[int]) -> int:
    return len(spelling) - spelling.count(_MORE)
