"""Word segmentation (Unicode UAX #29) that gives the same words as Lucene 8.

Libraries follow newer Unicode tables, under which rankings change, so the tables are pinned in
`word_classes.txt`. A text is translated to the class letters of that file, and matched there.
"""

import re
from collections.abc import Iterator
from importlib import resources

_MAX_UNITS = 255  # Lucene's scanner sees this many UTF-16 units at a time, and cuts longer words

_ASCII_WORD = re.compile(
    r"\w++(?:(?:(?<=[A-Za-z])[.:'](?=[A-Za-z])|(?<=\d)[.,;'](?=\d))\w++)*+", re.ASCII
)


def split_words(text: str) -> list[str]:
    """The words, numbers, ideographs and emoji of `text`, in order."""
    if not text.isascii():
        chunks = text.split(" ")
        return [w for c in chunks for w in (split_words(c) if c.isascii() else _scan(c))]
    words: list[str] = _ASCII_WORD.findall(text)
    if len(text) > _MAX_UNITS and max(map(len, words), default=0) > _MAX_UNITS:
        return list(_scan(text))
    return [word for word in words if word.strip("_")] if "_" in text else words


def _scan(text: str) -> Iterator[str]:
    """The words that Lucene's scanner finds: at each position, the longest match of any rule."""
    classes = text.translate(_CLASSES)
    start = 0
    while start < len(text):
        limit = start + _MAX_UNITS
        while True:
            matches = (rule.match(classes, start, limit) for rule in _RULES)
            end = max(match.end() if match else start for match in matches)
            if len(text[start:end].encode("utf-16-le")) <= 2 * _MAX_UNITS:
                break
            limit = end - 1
        if end > start:
            yield text[start:end]
        start = max(end, start + 1)


def _read_classes() -> bytes:
    table = bytearray(b" " * 0x110000)
    listing = resources.files(__package__).joinpath("word_classes.txt").read_text("utf-8")
    for letter, *ranges in (line.split() for line in listing.splitlines() if line[0] != "#"):
        for span in ranges:
            first, _, last = span.partition("-")
            low = int(first, 16)
            high = int(last or first, 16) + 1
            table[low:high] = letter.encode() * (high - low)
    return bytes(table)


def _compile_rules() -> tuple[re.Pattern[str], ...]:
    marks = "[XsZcTtvV]*+"
    plain_marks = "[XsZcTt]*+"
    letter = f"[AaH]{marks}"
    hebrew = f"H{marks}"
    digit = f"N{marks}"
    connector = f"(?:U{marks})"
    in_letters = f"[lbq]{marks}(?=[AaH])"
    run = (
        f"(?:(?:K{marks})++"
        f"|(?:{hebrew}(?:d{marks}{hebrew}|q{marks})"
        f"|{letter}(?:{in_letters}{letter})*+"
        f"|{digit}(?:[nbq]{marks}(?=N))?+)++)"
    )
    emoji = f"(?:(?:Z*+B{plain_marks})?M{plain_marks}|Z*+[EaB]{plain_marks}V?)"
    return (
        re.compile(f"{connector}*+{run}(?:{connector}++{run})*+{connector}*+"),
        re.compile(f"{emoji}(?:T++t|(?:(?:(?<=Z)|Z){emoji})*+)"),
        re.compile(f"I{marks}|(?:[Ss]{marks})++|(?:R{marks}){{2}}|k[XsZcTt]*V?c{plain_marks}"),
    )


_CLASSES = _read_classes()
_RULES = _compile_rules()
