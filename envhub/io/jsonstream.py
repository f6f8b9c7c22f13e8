"""Reading a JSON array or object of any size, one member at a time. A `.gz` is unpacked.

The streaming libraries refuse `NaN` and alter lone surrogates, both of which Python's `json`
writes, so this drives Python's own decoder over a sliding buffer.
"""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from envhub.errors import DataError
from envhub.io.files import open_text

MAX_MEMBER_CHARS = 1 << 25
_CHUNK_CHARS = 1 << 20
_LOOKAHEAD = 16  # a token cut by the buffer's end may look complete or wrong this far before it
_SPACE = re.compile(r"[ \t\r\n]*")
_DECODER = json.JSONDecoder()

Progress = Callable[[int], object]


def read_array(path: Path, progress: Progress | None = None) -> Iterator[Any]:
    """The elements of the array in `path`. `progress` gets the bytes of each read."""
    return _members(path, "[", "]", progress)


def read_object(path: Path, progress: Progress | None = None) -> Iterator[tuple[str, Any]]:
    """The keys and values of the object in `path`."""
    return _members(path, "{", "}", progress)


def _members(path: Path, opening: str, closing: str, progress: Progress | None) -> Iterator[Any]:
    with open_text(path) as file:
        reader = _JsonBuffer(file, path, progress)
        reader.take(opening, f"a JSON {'array' if opening == '[' else 'object'}")
        if reader.peek() == closing:
            reader.take(closing)
        else:
            separator = ","
            while separator == ",":
                yield reader.value() if opening == "[" else reader.pair()
                separator = reader.take("," + closing)
        if reader.peek():
            raise reader.damaged("more text follows the end")


class _JsonBuffer:
    """A window of text that slides over the file, from which whole values are decoded."""

    def __init__(self, file: TextIO, path: Path, progress: Progress | None) -> None:
        self._file = file
        self._path = path
        self._progress = progress
        self._text = ""
        self._at = 0
        self._ended = False
        self._start = 1, 0  # the line and column at which the buffer starts

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._at = space.end() if space else self._at
            if self._at < len(self._text) or self._ended:
                return self._text[self._at : self._at + 1]
            self._read_more()

    def take(self, allowed: str, expected: str = "") -> str:
        found = self.peek()
        if not found:
            raise self.damaged("the file ends too early")
        if found not in allowed:
            expected = expected or " or ".join(map(repr, allowed))
            raise self.damaged(f"expected {expected}, found {found!r}")
        self._at += 1
        return found

    def pair(self) -> tuple[str, Any]:
        if self.peek() != '"':
            self.take('"', "a key")
        key = self.value()
        self.take(":")
        return key, self.value()

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                unclosed = error.msg.startswith("Unterminated string")
                if self._ended or not (unclosed or self._near_end(error.pos)):
                    self._at = error.pos
                    cut = unclosed or error.pos == len(self._text)
                    raise self.damaged("the file ends too early" if cut else error.msg) from None
            except (RecursionError, ValueError) as error:
                raise self.damaged(str(error)) from None
            else:
                if self._ended or not self._near_end(end):
                    self._at = end
                    return value
            if len(self._text) - self._at > MAX_MEMBER_CHARS:
                raise self.damaged(f"one entry has over {MAX_MEMBER_CHARS:,} characters")
            self._read_more()

    def damaged(self, cause: str) -> DataError:
        line, column = self._position()
        return DataError(f"{self._path} is damaged at line {line}, column {column + 1}: {cause}")

    def _near_end(self, position: int) -> bool:
        return position > len(self._text) - _LOOKAHEAD

    def _position(self) -> tuple[int, int]:
        line, column = self._start
        last_break = self._text.rfind("\n", 0, self._at)
        column = self._at - last_break - 1 if last_break >= 0 else column + self._at
        return line + self._text.count("\n", 0, self._at), column

    def _read_more(self) -> None:
        offset = self._file.buffer.tell()
        more = self._file.read(max(_CHUNK_CHARS, len(self._text) - self._at))
        self._start = self._position()
        self._text = self._text[self._at :] + more
        self._at = 0
        self._ended = not more
        if self._progress:
            self._progress(self._file.buffer.tell() - offset)
