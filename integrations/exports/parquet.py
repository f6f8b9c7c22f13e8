"""Episodes as Parquet: the rows of EnvHub's JSONL, with one schema whatever they hold."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from envhub.agents.records.codec import Json
from envhub.errors import DataError, describe
from envhub.extras import require_extra
from envhub.integrations.exports.lines import without_surrogates

_JSON_TEXT = ("tools", "info", "reward_terms")
_ROWS_PER_GROUP = 64
_BYTES_PER_GROUP = 1 << 24  # a row group is in memory whole, so large episodes make short groups


def write_parquet(rows: Iterable[Json], path: Path) -> None:
    require_extra("parquet", "A Parquet file")
    import pyarrow
    import pyarrow.parquet

    schema = _schema(pyarrow)
    group = []
    size = 0
    try:
        with pyarrow.parquet.ParquetWriter(path, schema, compression="zstd") as writer:
            for row in rows:
                group.append(pyarrow.Table.from_pylist([_storable(row)], schema))
                size += group[-1].get_total_buffer_size()
                if len(group) == _ROWS_PER_GROUP or size >= _BYTES_PER_GROUP:
                    writer.write_table(pyarrow.concat_tables(group))
                    group.clear()
                    size = 0
            if group:
                writer.write_table(pyarrow.concat_tables(group))
    except (pyarrow.ArrowException, OverflowError) as error:
        raise DataError(f"Parquet can't hold an episode ({describe(error)}): use JSONL") from error


def _storable(value: Any) -> Any:
    """A value that Parquet can hold, with no lone surrogates, and `_JSON_TEXT` as JSON text."""
    if isinstance(value, dict):
        return {
            key: json.dumps(item) if key in _JSON_TEXT and item is not None else _storable(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        is_numeric = value and isinstance(value[0], int | float)
        return value if is_numeric else [_storable(item) for item in value]
    return without_surrogates(value) if isinstance(value, str) else value


def _schema(pa: Any) -> Any:
    def record(**types: Any) -> Any:
        """A struct. Each argument is a type, or a list that holds one type."""
        return pa.struct({n: pa.list_(*t) if isinstance(t, list) else t for n, t in types.items()})

    def each(dtype: Any, names: str) -> dict[str, Any]:
        return dict.fromkeys(names.split(), dtype)

    text = pa.string()
    integer = pa.int64()
    real = pa.float64()
    flag = pa.bool_()
    parts = record(
        **each(text, "text reasoning"),
        calls=[record(**each(text, "id name arguments"))],
        **each(flag, "cut_off malformed reasoned"),
    )
    message = record(
        role=text, content=text, images=[integer], parts=parts, call_id=text, failed=flag
    )
    turn = record(
        **each(text, "observation anchor reply action finish_reason tools adapter expert_reply"),
        info=text,
        **each([text], "actions results"),
        **each(flag, "well_formed valid aside"),
        **each([pa.int32()], "prompt_ids response_ids"),
        **each(real, "reward temperature advantage"),
        **each(integer, "node clock policy_version image"),
        images=[integer],
        logprobs=[real],
        constraint=record(choices=[text], max_tokens=integer, banned=text, grammars=[text]),
        messages=[message],
        message=message,
        usage=record(input_tokens=integer, output_tokens=integer),
    )
    episode = record(
        **each(integer, "version iteration seed parent fork_turn model_calls"),
        **each(text, "phase termination source task_type instruction last_observation error"),
        task=record(env=text, id=text, seed=integer),
        score=real,
        success=flag,
        look_ahead=text,
        traceback=text,
        settings=text,
        job=text,
        submission=text,
        trajectories=[
            record(
                **each(text, "agent last_anchor player reward_terms"),
                score=real,
                success=flag,
                turns=[turn],
            )
        ],
        images=[record(media_type=text, data=text)],
    )
    return pa.schema(episode)
