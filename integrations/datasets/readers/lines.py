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

# How indented JSON, Parquet, gzip and SQLite files start.
_OTHER_FORMATS = (b"[", b"{\n", b"{\r", b"PAR1", b"\x1f\x8b", b"SQLite")


class Line(NamedTuple):
    """A line of a file. `where` names both, and `offset` counts bytes."""

    where: str
    number: int
    offset: int
    data: bytes

    def row(self) -> Row:
        try:  # incrementally, so that half a character at a cut is reported as the cut
            text = codecs.getincrementaldecoder("utf-8-sig")().decode(self.data)
        except UnicodeError:
            raise DataError(f"{self.where}: save the file as UTF-8") from None
        return parse_row(text, self.where)


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    with reading(path), path.open("rb") as file:
        yield file


def read_lines(path: Path) -> Iterator[Line]:
    """The lines of a JSONL file that are not blank."""
    with opened(path) as file:
        start = file.read(16).removeprefix(codecs.BOM_UTF8)
        if start.startswith(_OTHER_FORMATS):
            raise DataError(f"{path} is not a JSONL file: convert it with `envhub dataset build`")
        if b"\0" in start[:4]:  # as in UTF-16, where no line could be read
            raise DataError(f"{path}, line 1: save the file as UTF-8")
        line = read_line(file, 1, 0)
        while line.data:
            if line.data.removeprefix(codecs.BOM_UTF8).strip():
                yield line
            line = read_line(file, line.number + 1, file.tell())


def read_line(file: BinaryIO, number: int, offset: int) -> Line:
    """The line that starts at `offset`. Its `number` is only used in messages."""
    where = f"{file.name}, line {number}"
    file.seek(offset)
    data = file.readline(MAX_LINE_BYTES + 1)
    if len(data) > MAX_LINE_BYTES:
        raise DataError(f"{where} has over {MAX_LINE_BYTES:,} bytes")
    return Line(where, number, offset, data)
