"""Queries for SQLite's full-text search, which ranks by BM25."""

import re

TOKENIZER = "tokenize='porter unicode61 remove_diacritics 2'"
_MAX_WORDS = 64


def any_word_of(text: str) -> str:
    """The query for documents with any of the text's words. No word acts as an operator."""
    words = dict.fromkeys(re.findall(r"[^\W_]+", text[: 100 * _MAX_WORDS].lower()))
    return " OR ".join(f'"{word}"' for word in [*words][:_MAX_WORDS]) or '""'


def storable(text: str) -> str:
    """The text without lone surrogates, which SQLite refuses, or NULs, at which it stops."""
    return text.encode("utf-8", "replace").decode().replace("\0", " ")
