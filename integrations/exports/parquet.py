"""Our JSONL's rows as Parquet, with one schema whatever the episodes hold."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from envhub.agents.records.codec import Json
from envhub.errors import DataError, describe
from envhub.extras import require_extra

_ROWS_PER_GROUP = 64
_BYTES_PER_GROUP = 1 << 24
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def write_parquet(rows: Iterable[Json], path: Path) -> None:
    require_extra("parquet", "A Parquet file")
    import pyarrow
    import pyarrow.parquet

    schema = _schema(pyarrow)
    tables = (pyarrow.Table.from_pylist([_storable(row)], schema) for row in rows)
    try:
        with pyarrow.parquet.ParquetWriter(path, schema, compression="zstd") as writer:
            for group in _groups(tables):
                writer.write_table(pyarrow.concat_tables(group))
    except (pyarrow.ArrowException, OverflowError) as error:
        raise DataError(f"Parquet can't hold an episode ({describe(error)}): use JSONL") from error


def _groups(tables: Iterable[Any]) -> Iterator[list[Any]]:
    """A row group is in memory whole, so large episodes make short ones."""
    group = []
    size = 0
    for table in tables:
        group.append(table)
        size += table.get_total_buffer_size()
        if len(group) == _ROWS_PER_GROUP or size >= _BYTES_PER_GROUP:
            yield group
            group = []
            size = 0
    if group:
        yield group


def _storable(value: Any) -> Any:
    """Tools have no fixed shape, so they are JSON text. Parquet's text has no lone surrogates."""
    if isinstance(value, dict):
        return {
            key: json.dumps(item) if key == "tools" and item is not None else _storable(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return value if value and isinstance(value[0], int | float) else [*map(_storable, value)]
    return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value


def _schema(pa: Any) -> Any:
    def record(**kinds: Any) -> Any:
        """Each argument is a type, or a list of one."""
        return pa.struct(
            {n: pa.list_(k[0]) if isinstance(k, list) else k for n, k in kinds.items()}
        )

    def each(kind: Any, names: str) -> dict[str, Any]:
        return dict.fromkeys(names.split(), kind)

    text = pa.string()
    whole = pa.int64()
    real = pa.float64()
    flag = pa.bool_()
    parts = record(text=text, reasoning=text, calls=[record(**each(text, "id name arguments"))])
    message = record(
        role=text, content=text, images=[whole], parts=parts, call_id=text, failed=flag
    )
    turn = record(
        **each(text, "observation anchor reply action finish_reason tools adapter expert_reply"),
        **each([text], "actions results"),
        **each(flag, "well_formed valid aside"),
        **each([pa.int32()], "prompt_ids response_ids"),
        **each(real, "reward temperature advantage"),
        **each(whole, "node clock policy_version image"),
        images=[whole],
        logprobs=[real],
        constraint=record(choices=[text], max_tokens=whole, banned=text),
        messages=[message],
        message=message,
        usage=record(input_tokens=whole, output_tokens=whole),
    )
    episode = record(
        **each(whole, "version iteration seed parent fork_turn model_calls"),
        **each(text, "phase termination source task_type instruction last_observation error"),
        task=record(env=text, id=text, seed=whole),
        score=real,
        success=flag,
        look_ahead=text,
        traceback=text,
        settings=text,
        job=text,
        trajectories=[
            record(
                agent=text, last_anchor=text, player=text, score=real, success=flag, turns=[turn]
            )
        ],
        images=[record(media_type=text, data=text)],
    )
    return pa.schema(episode)
