"""Writing JSONL whose lines our readers accept."""

import json
import re

from envhub.agents.records.codec import Json
from envhub.errors import DataError

MAX_LINE_BYTES = 1 << 28

_LINE_BREAKS = "\x85\u2028\u2029"  # to some readers
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def without_surrogates(text: str) -> str:
    """The text with a replacement for each lone surrogate, which Arrow can't hold."""
    return _SURROGATE.sub("\ufffd", text)


def encode_line(row: Json, source: str, advice: str, for_arrow: bool = False) -> bytes:
    """A row as a line of JSONL. If it is too long, the error names `source` and gives `advice`."""
    text = json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n"
    if not text.isascii():
        text = without_surrogates(text) if for_arrow else text
        for character in _LINE_BREAKS:
            text = text.replace(character, f"\\u{ord(character):04x}")
    # A lone surrogate is written as the escape that JSON has for it.
    line = text.encode(errors="backslashreplace")
    if len(line) > MAX_LINE_BYTES:
        raise DataError(f"{source} makes a line of over {MAX_LINE_BYTES:,} bytes: {advice}")
    return line
