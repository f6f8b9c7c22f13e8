"""Tables as people save them: JSONL, JSON, CSV, TSV and Parquet, each row with its place."""

import ast
import csv
import hashlib
import itertools
import json
import re
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from envhub.errors import DataError, describe
from envhub.extras import require_extra
from envhub.io import jsonstream
from envhub.io.files import open_text, reading

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".jsonl.gz", ".csv.gz")
MAX_ROW_CHARS = 1 << 24

_DELIMITERS = ",;\t|"
_LINES_ABOVE_HEADER = 20
_UNDECODED_BYTES = bytes(range(128, 256)).decode("ascii", "surrogateescape")


class CutShort(DataError):
    """A JSONL file stops in the middle of its last line, as after a crash."""


class Row(Mapping[str, Any]):
    """Named values. A name is found in any letter case.

    Attributes:
        where: The file and line that it came from, for messages.
    """

    def __init__(self, fields: Mapping[str, Any], where: str) -> None:
        self._fields = {_key(name): value for name, value in fields.items()}
        self.where = where
        if len(self._fields) < len(fields):
            raise self.error("two names differ only in letter case or spacing")

    def __getitem__(self, name: str) -> Any:
        return self._fields[_key(name)]

    def __contains__(self, name: object) -> bool:
        return _key(name) in self._fields

    def get(self, name: str, default: Any = None) -> Any:
        return self._fields.get(_key(name), default)  # `Mapping` would raise and catch an error

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return repr(self._fields)

    def first(self, *names: str) -> Any:
        """The value under the first of `names` that has one, or else None."""
        values = (self.get(name) for name in names)
        return next((v for v in values if v is not None and str(v).strip()), None)

    def need(self, *names: str) -> Any:
        """The value under the first of `names` that has one, or else a `DataError`."""
        if (value := self.first(*names)) is None:
            if empty := [name for name in names if name in self]:
                raise self.error(f"{empty[0]!r} is empty")
            wanted = " or ".join(map(repr, names))
            raise self.error(f"there is no {wanted}, only {', '.join(map(repr, self))}")
        return value

    def with_fields(self, **fields: Any) -> "Row":
        """A copy with these fields added or replaced."""
        return Row(self._fields | fields, self.where)

    def error(self, problem: str) -> DataError:
        """An error that names this row's place."""
        return DataError(f"{self.where}: {problem}")


class PaddedRow(Row):
    """A row of a Parquet file. Each object in it has, as nulls, the keys of the others there."""


class WholeObject(dict[str, Any]):
    """An object that a Parquet file stores as JSON or as a map, and so does not pad."""


def read_rows(path: Path, columns: Collection[str] = ()) -> Iterator[Row]:
    """The rows of a file. In a CSV file, the header is the first line with one of `columns`."""
    name = path.name.lower()
    if not name.endswith(SUFFIXES):
        raise DataError(f"can't read {path}: save it as one of {', '.join(SUFFIXES)}")
    if name.endswith(".parquet"):
        yield from _parquet_rows(path)
    elif name.removesuffix(".gz").endswith((".csv", ".tsv")):
        yield from _csv_rows(path, {_key(column) for column in columns})
    else:
        yield from read_json_rows(path, MAX_ROW_CHARS)


def read_json_rows(path: Path, max_chars: int) -> Iterator[Row]:
    """The rows of a JSON array, of a JSONL file, or of one object, whatever the file's name."""
    with open_text(path, errors="replace") as file:
        start = file.read(256).strip()
    if start.startswith("["):
        for number, value in enumerate(jsonstream.read_array(path), 1):
            yield _object(value, f"{path}, entry {number}")
    elif path.suffix.lower() == ".json" and re.match(r"\{ *[\r\n]", start):
        yield Row(dict(jsonstream.read_object(path)), str(path))
    else:
        for number, line in enumerate(_lines(path, max_chars, is_json=True), 1):
            if line.strip():
                yield parse_row(line, f"{path}, line {number}")


def digest_of(rows: Iterable[Row]) -> str:
    """A digest of what the rows hold, which is the same in every process."""

    def ordered(value: Any) -> Any:
        if isinstance(value, str | int | float):
            return value
        if isinstance(value, Mapping):
            return [(key, ordered(item)) for key, item in value.items()]
        if isinstance(value, set | frozenset):
            return sorted(map(ascii, value))
        return [ordered(item) for item in value] if isinstance(value, list | tuple) else value

    digest = hashlib.sha256()
    for row in rows:
        digest.update(ascii(ordered(row)).encode())
    return digest.hexdigest()[:16]


def texts_of(value: Any) -> list[str]:
    """A cell's list of texts, or its one text. A CSV file holds a list as the text of one."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(SyntaxError, ValueError, TypeError, RecursionError):
            value = ast.literal_eval(value.strip())
    return [str(item) for item in value] if isinstance(value, list | tuple) else [str(value)]


@lru_cache(1024)  # the rows of a file repeat their names
def _key(name: Hashable) -> str:
    return str(name).strip().casefold()


def _lines(path: Path, max_chars: int = MAX_ROW_CHARS, is_json: bool = False) -> Iterator[str]:
    """A file's lines. JSON may end in half a character, which `parse_row` reports as a cut."""
    with open_text(path, errors="surrogateescape") as file:  # so that the error can name the line
        for number, line in enumerate(iter(lambda: file.readline(max_chars + 1), ""), 1):
            try:
                line.rstrip(_UNDECODED_BYTES if is_json else "").encode()
            except UnicodeError:
                raise DataError(f"{path}, line {number}: save the file as UTF-8") from None
            if len(line) > max_chars:
                raise DataError(f"{path}, line {number} has over {max_chars:,} characters")
            yield line.removeprefix("\ufeff")  # files that were joined have one on each first line


def parse_row(line: str, where: str) -> Row:
    """The row on a JSONL line. Pass the line break too: a broken line without one is `CutShort`."""
    try:
        value = json.loads(line)
    except (ValueError, RecursionError) as error:
        problem = f"{where}: this is not one whole JSON object ({getattr(error, 'msg', error)})"
        is_whole = isinstance(error, RecursionError) or "Extra data" in str(error)
        if line.startswith("{") and not line.endswith(("\n", "\r")) and not is_whole:
            raise CutShort(f"{problem}: the last line seems cut short") from None
        raise DataError(problem) from None
    return _object(value, where)


def _object(value: object, where: str) -> Row:
    if not isinstance(value, dict):
        raise DataError(f"{where}: expected a JSON object, not a {type(value).__name__}")
    return Row(value, where)


def _csv_rows(path: Path, columns: Collection[str]) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    lines = _lines(path)
    top = list(itertools.islice(lines, _LINES_ABOVE_HEADER))
    skipped, delimiter = _find_header(top, columns)
    row_lines = list[str]()
    header = list[str]()

    def record(line: str) -> str:
        row_lines.append(line)
        return line

    reader = _csv_reader(map(record, itertools.chain(top[skipped:], lines)), delimiter)
    while True:
        row_lines.clear()
        where = f"{path}, line {skipped + reader.line_num + 1}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            if delimiter != "\t" or len(row_lines) != 1:
                raise DataError(f"{where}: check the quotes in this row ({error})") from None
            cells = row_lines[0].rstrip("\r\n").split("\t")  # most TSV files give quotes no meaning
        if cells is None:
            return
        if not header:
            header = [_key(cell) for cell in cells]
            if repeated := [name for name in header if name and header.count(name) > 1]:
                raise DataError(f"{where}: two columns are named {repeated[0]!r}")
        elif any(cell.strip() for cell in cells[len(header) :]):
            raise DataError(
                f"{where}: {len(cells)} values under {len(header)} headings. "
                f"Put quotes around text that holds {delimiter!r}."
            )
        elif any(cell.strip() for cell in cells) and [_key(cell) for cell in cells] != header:
            pairs = itertools.zip_longest(header, cells, fillvalue="")
            yield Row({name: cell for name, cell in pairs if name}, where)


def _csv_reader(lines: Iterable[str], delimiter: str, strict: bool = True) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _find_header(lines: list[str], columns: Collection[str]) -> tuple[int, str]:
    """The number of lines above the header, and the delimiter."""
    ratings = {}
    for (number, line), delimiter in itertools.product(enumerate(lines), _DELIMITERS):
        cells = next(_csv_reader([line], delimiter, strict=False))
        names = [_key(cell) for cell in cells if cell.strip()]
        if names and not line.lower().startswith("sep="):
            is_known = any(name in columns for name in names)
            ratings[number, delimiter] = (is_known, -number, len(names))
    return max(ratings, key=ratings.__getitem__, default=(len(lines), ","))


def _parquet_rows(path: Path) -> Iterator[Row]:
    require_extra("parquet", f"Reading {path.name}")
    import pyarrow.parquet

    try:
        with reading(path), pyarrow.parquet.ParquetFile(path) as file:
            encoded = [f for f in file.schema_arrow if re.search(r"map<|arrow\.json", str(f.type))]
            values = (row for batch in file.iter_batches(1024) for row in batch.to_pylist())
            for number, value in enumerate(values, 1):
                value |= {field.name: _decoded(value[field.name], field.type) for field in encoded}
                yield PaddedRow(value, f"{path}, row {number}")
    except (pyarrow.ArrowException, json.JSONDecodeError) as error:
        raise DataError(f"{path} is not a whole Parquet file ({describe(error)})") from error


def _decoded(value: Any, kind: Any) -> Any:
    """A value of an Arrow type, with its maps as objects and its JSON texts parsed."""
    import pyarrow

    if value is None:
        return None
    if getattr(kind, "extension_name", "") == "arrow.json":
        return json.loads(value, object_hook=WholeObject)
    if pyarrow.types.is_map(kind):
        return WholeObject({key: _decoded(item, kind.item_type) for key, item in value})
    if pyarrow.types.is_struct(kind):
        return {field.name: _decoded(value[field.name], field.type) for field in kind}
    return [_decoded(item, kind.value_type) for item in value] if isinstance(value, list) else value
