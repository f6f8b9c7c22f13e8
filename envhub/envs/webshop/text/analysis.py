"""Text to search terms, as Lucene's English analyzer does it."""

from functools import lru_cache

from envhub.envs.webshop.text.stemmer import stem
from envhub.envs.webshop.text.words import split_words

STOP_WORDS = frozenset({
    "a", "an", "and", "are", "as", "at", "be", "but", "by", "for", "if", "in", "into", "is", "it",
    "no", "not", "of", "on", "or", "such", "that", "the", "their", "then", "there", "these",
    "they", "this", "to", "was", "will", "with",
})  # fmt: skip

_POSSESSIVES = ("'s", "\u2019s", "\uff07s")


def analyse(text: str) -> list[str]:
    """The terms of a query or a document, in order and with repeats."""
    return list(filter(None, map(_term, split_words(text.lower()))))


@lru_cache(maxsize=1 << 17)
def _term(word: str) -> str:
    if word.endswith(_POSSESSIVES):
        word = word[:-2]
    return "" if word in STOP_WORDS else stem(word)
