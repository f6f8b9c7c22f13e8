"""The lines of a JSONL file by their byte offsets, so that any one can be read again."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from envhub.errors import DataError
from envhub.integrations.exports.lines import MAX_LINE_BYTES
from envhub.io.files import reading
from envhub.io.tables import Row, parse_row

_NOT_UTF8 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, b"{\x00", b"\x00{")
_NOT_JSONL = (b"[", b"{\n", b"{\r", b"PAR1", b"\x1f\x8b", b"SQLite")


class Line(NamedTuple):
    number: int
    offset: int
    data: bytes

    def row(self, path: Path) -> Row:
        where = f"{path}, line {self.number}"
        try:  # not final, so that half a character at a cut is reported as the cut
            text = codecs.getincrementaldecoder("utf-8-sig")().decode(self.data)
        except UnicodeError:
            raise DataError(f"{where}: save the file as UTF-8") from None
        return parse_row(text, where)


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    with reading(path), path.open("rb") as file:
        yield file


def read_lines(path: Path) -> Iterator[Line]:
    """All but the blank ones."""
    with opened(path) as file:
        start = file.read(16).removeprefix(codecs.BOM_UTF8)
        if start.startswith(_NOT_UTF8):
            raise DataError(f"{path}, line 1: save the file as UTF-8")
        if start.startswith(_NOT_JSONL):
            raise DataError(f"{path} is no JSONL file: convert it with `envhub dataset build`")
        number = 1
        offset = 0
        while (line := read_line(file, number, offset)).data:
            if line.data.removeprefix(codecs.BOM_UTF8).strip():
                yield line
            number = number + 1
            offset = offset + len(line.data)


def read_line(file: BinaryIO, number: int, offset: int) -> Line:
    file.seek(offset)
    if len(data := file.readline(MAX_LINE_BYTES + 1)) > MAX_LINE_BYTES:
        raise DataError(f"{file.name}, line {number} has over {MAX_LINE_BYTES:,} bytes")
    return Line(number, offset, data)
