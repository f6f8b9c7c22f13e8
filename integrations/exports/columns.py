"""Writing JSONL that Hugging Face's `datasets` loads unchanged.

Its loader fixes each column's type from the file's first block. Objects whose keys differ there
stay JSON. Others become a struct, which refuses later keys, and makes dates of strings.
"""

import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from envhub.agents.records.codec import Json

FIRST_BLOCK_BYTES = 10 << 20
"""How much of a file the loader reads before it fixes the types."""

_UNTYPED = {"untyped": True}


def without_empty(
    rows: Iterable[Json], empty_values: Mapping[str, Any], folder: Path
) -> Iterator[Json]:
    """The rows, without each column that has its value of `empty_values` in all of them.

    Until every such column has had another value, the rows wait in a file in `folder`.
    """
    rows = iter(rows)
    unused = set(empty_values)
    has_lists = [] in empty_values.values()
    with tempfile.TemporaryFile("w+b", dir=folder) as waiting:
        for row in rows:
            unused = {column for column in unused if row[column] == empty_values[column]}
            if not unused and has_lists and waiting.tell() >= FIRST_BLOCK_BYTES:
                yield row  # it must be in the first block, as an empty list gives no type
            else:
                waiting.write(f"{json.dumps(row)}\n".encode())
            if not unused:
                break
        waiting.seek(0)
        for row in map(json.loads, waiting):
            yield {column: value for column, value in row.items() if column not in unused}
    yield from rows


def untyped(rows: Iterable[Json]) -> Iterator[Json]:
    """The rows, with one more key in the second row's objects, so that every column stays JSON.

    A column in which JSON text stands beside objects stays JSON anyway.
    """
    for number, row in enumerate(rows, 1):
        yield {column: _marked(value) for column, value in row.items()} if number == 2 else row


def _marked(value: Any) -> Any:
    if isinstance(value, list) and value:
        return [_marked(value[0]), *value[1:]]
    return value | _UNTYPED if isinstance(value, dict) else value
