"""An episode's state as plain data, which can leave its thread and its process."""

import sqlite3
from collections.abc import Mapping
from typing import Any

import pydantic_core

from envhub.tools.calls import as_json_value


def snapshot(state: Mapping[str, Any]) -> dict[str, Any]:
    """The state as JSON data. A SQLite connection becomes its tables, each a list of rows."""
    return {str(name): _plain(value) for name, value in state.items()}


def _plain(value: Any) -> Any:
    try:
        return pydantic_core.to_jsonable_python(value, fallback=_unknown, bytes_mode="base64")
    except (ValueError, sqlite3.Error):  # it holds itself, or it is a closed connection
        return repr(value)


def _unknown(value: Any) -> Any:
    if not isinstance(value, sqlite3.Connection):
        return as_json_value(value)
    listing = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
    names = [row["name"] for row in _rows(value, listing)]
    return {name: _rows(value, f"SELECT * FROM {_quoted(name)}") for name in names}


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _rows(connection: sqlite3.Connection, query: str) -> list[dict[str, Any]]:
    cursor = connection.cursor()
    cursor.row_factory = sqlite3.Row
    return [dict(row) for row in cursor.execute(query)]
