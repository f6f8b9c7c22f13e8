"""Constrained decoding under a constraint's `grammars`, for which llguidance finds the tokens."""

from collections import OrderedDict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from llguidance.hf import from_tokenizer

from envhub.agents.records.model_calls import Constraint
from envhub.agents.sampling.grammar import AllowedTokens, Grammar
from envhub.errors import ConfigError
from envhub.integrations.transformers.templates.chat_template import ChatTemplate
from envhub.integrations.transformers.templates.json_grammar import JsonGrammars
from envhub.integrations.transformers.templates.vocabulary import TokenizerVocabulary

_MAX_LISTED = 64  # more allowed tokens than this are a bit mask, and need all the logits
_MAX_REPLIES_UNDER_WAY = 1_024

_Grammars = tuple[str, ...]
_Ids = tuple[int, ...]


class GuidedGrammar(Grammar):
    """A `Grammar` that also follows a constraint's `grammars`.

    If llguidance gives up on a reply, only the end of the turn is allowed, since an error would
    stop a whole batch or an engine. `check` then raises it.

    Attributes:
        writer: Gives what writes the grammars, for a chat template and a prompt's `opening`.
    """

    _vocabulary: TokenizerVocabulary

    def __init__(self, vocabulary: TokenizerVocabulary) -> None:
        super().__init__(vocabulary)
        self.writer = lru_cache(32)(self._make_writer)
        self._next = lru_cache(1 << 11)(self._find_next)
        self._compact = lru_cache(1 << 10)(_compact)  # so that equal masks are one object
        self._matchers = OrderedDict[tuple[_Grammars, _Ids], list[LLMatcher]]()

    def allowed(self, constraint: Constraint, ids: Sequence[int]) -> AllowedTokens:
        if not constraint.grammars:
            return super().allowed(constraint, ids)
        found = self._next(constraint.grammars, tuple(ids))
        if isinstance(found, str):
            return AllowedTokens((self._vocabulary.end_of_turn,), False)
        return found

    def check(self, constraint: Constraint, ids: Sequence[int]) -> None:
        """Raise a `ConfigError` if llguidance can't say what follows `ids`."""
        if constraint.grammars and isinstance(why := self._next(constraint.grammars, (*ids,)), str):
            raise ConfigError(f"can't sample under this JSON schema: {why}")

    @cached_property
    def _tokenizer(self) -> LLTokenizer:
        tokenizer: Any = self._vocabulary.tokenizer
        try:
            return from_tokenizer(tokenizer, eos_token=self._vocabulary.end_of_turn)
        except ValueError as error:
            raise ConfigError(f"this model's tokenizer takes no JSON schema: {error}") from error

    def _make_writer(self, template: ChatTemplate, opening: str) -> JsonGrammars:
        added = self._vocabulary.tokenizer.added_tokens_decoder.items()
        special = {token.content: n for n, token in added if self._tokenizer.is_special_token(n)}
        return JsonGrammars(template, opening, special)

    def _find_next(self, grammars: _Grammars, ids: _Ids) -> AllowedTokens | str:
        """The tokens that may follow `ids`, or why that is not known."""
        stop_ids = self._vocabulary.stop_ids
        if ids and ids[-1] in stop_ids:
            return AllowedTokens((), False)
        # The matchers that read the token before move on. A reply that branches off gets new ones.
        matchers = self._matchers.pop((grammars, ids[:-1]), None) if ids else None
        unread = [*ids[-1:]] if matchers else [*ids]
        matchers = matchers or [LLMatcher(self._tokenizer, g, log_level=0) for g in grammars]
        mask = np.zeros(self._tokenizer.vocab_size, np.uint8)
        alive = []
        for matcher in matchers:
            if matcher.try_consume_tokens(unread) == len(unread):
                bits = np.frombuffer(matcher.compute_bitmask(), np.uint8)
                mask |= np.unpackbits(bits, count=len(mask), bitorder="little")
                alive.append(matcher)
            if matcher.is_error():
                return _reason(matcher.get_error())
        mask[[*stop_ids]] = any(matcher.is_accepting() for matcher in alive)
        if not mask.any():
            return _reason("NoExtension")
        if not all(matcher.is_stopped() for matcher in alive):
            self._matchers[grammars, ids] = alive
        if len(self._matchers) > _MAX_REPLIES_UNDER_WAY:
            self._matchers.popitem(last=False)
        return self._compact(np.packbits(mask).tobytes())


def _compact(bits: bytes) -> AllowedTokens:
    ids = np.flatnonzero(np.unpackbits(np.frombuffer(bits, np.uint8)))
    if len(ids) > _MAX_LISTED:
        return AllowedTokens((), False, bits=bits)
    return AllowedTokens(tuple(ids.tolist()), False)


def _reason(error: str) -> str:
    """llguidance's error, without the grammar and the state that it quotes."""
    line = error.partition("\n")[0].rpartition("failed to compile JSON schema: ")[2]
    return "no value fits it" if line.startswith("NoExtension") else line[:300]
