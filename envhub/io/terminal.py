"""Showing text from pages, models and servers in a terminal."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with control characters escaped, so that a terminal shows them and obeys none."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
