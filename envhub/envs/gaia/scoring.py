"""GAIA's rule for a right answer, quirks included: the expected answer's form decides."""

import re
import string

_UNITS = str.maketrans("", "", "$%,")
_PUNCTUATION = str.maketrans("", "", string.punctuation)
_SEPARATOR = re.compile("[,;]")


def is_right(answer: str, expected: str) -> bool:
    """Whether the answer matches: a number by value, a list item by item, or else as text."""
    if _number(expected) is not None:
        return _is_same_item(answer, expected)
    if _SEPARATOR.search(expected):
        items = _SEPARATOR.split(answer)
        wanted = _SEPARATOR.split(expected)
        return len(items) == len(wanted) and all(map(_is_same_item, items, wanted))
    return _squeezed(answer).translate(_PUNCTUATION) == _squeezed(expected).translate(_PUNCTUATION)


def _is_same_item(item: str, wanted: str) -> bool:
    if (number := _number(wanted)) is not None:
        return _number(item.translate(_UNITS)) == number
    return _squeezed(item) == _squeezed(wanted)


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _squeezed(text: str) -> str:
    return "".join(text.lower().split())
