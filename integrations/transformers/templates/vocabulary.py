"""Text to token ids and back, and keeping special tokens out of text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from transformers import PreTrainedTokenizerBase

_SURROGATE = re.compile(r"[\ud800-\udfff]")
_ZERO_WIDTH_SPACE = "\u200b"


class Escaper:
    """Breaks up some tokens wherever a text spells them out, so that it can't forge a turn."""

    def __init__(self, tokens: Iterable[str]) -> None:
        texts = sorted(re.escape(token) for token in tokens if len(token) > 1)
        self._pattern = re.compile("|".join(texts) or "(?!)")

    def __call__(self, text: str) -> str:
        text = self._pattern.sub(lambda m: m[0][0] + _ZERO_WIDTH_SPACE + m[0][1:], text)
        return _encodable(text)

    def finds(self, text: str) -> bool:
        """Whether `text` spells out one of the tokens."""
        return bool(self._pattern.search(text))

    def within(self, value: Any) -> Any:
        """JSON data with every string escaped."""
        if isinstance(value, Mapping):
            return {self.within(key): self.within(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.within(item) for item in value]
        return self(value) if isinstance(value, str) else value


class TokenizerVocabulary:
    """A tokenizer's tokens, and those that end a reply.

    Attributes:
        special: The text of each special token, by its id.
        end_of_turn: The token with which the template closes a reply of text.
        stop_ids: All the tokens that end a reply.
    """

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, end_of_turn: int, stop_ids: Iterable[int]
    ) -> None:
        self.tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder.items()
        self.special = {index: token.content for index, token in added if token.special}
        self.end_of_turn = end_of_turn
        self.stop_ids = frozenset({end_of_turn, *stop_ids})

    def encode(self, text: str) -> list[int]:
        """The ids of `text`. A special token that it spells out becomes that token."""
        return list(
            self.tokenizer.encode(_encodable(text), add_special_tokens=False, verbose=False)
        )

    def decode(self, ids: Sequence[int]) -> str:
        """The text of `ids`, with any special tokens."""
        array = np.fromiter(ids, np.int64)  # transformers would check each item of a list
        return str(self.tokenizer.decode(array, clean_up_tokenization_spaces=False))

    def reply_text(self, ids: Sequence[int]) -> str:
        """The text of a reply, without the token that ended it."""
        return self.decode(ids[:-1] if ids and ids[-1] in self.stop_ids else ids)

    def token_texts(self) -> list[str]:
        """The text of each token by its id. It is empty for special and stop tokens."""
        texts = self.tokenizer.batch_decode([[index] for index in range(len(self.tokenizer))])
        unusable = self.stop_ids | self.special.keys()
        return ["" if index in unusable else text for index, text in enumerate(texts)]


def _encodable(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
