"""Removing the nulls with which Arrow pads each object to the keys of all others in its column.

They are in Parquet files, and in the JSONL that `datasets` or pandas writes from one. A value that
is stored as JSON text is never padded.
"""

from collections.abc import Mapping
from typing import Any

from envhub.agents.records.codec import Json
from envhub.io.tables import WholeObject

_NAMED_SCHEMAS = ("properties", "$defs", "definitions")
_INNER_SCHEMAS = ("parameters", "input_schema", "items", "anyOf", "oneOf", "allOf", "prefixItems")
_MAY_BE_NULL = ("default", "const")


def schema_without_padding(schema: Any, is_padded: bool) -> Any:
    """A tool or a JSON schema without its padding.

    Null is no valid value for most keywords. As a `default`, it stays unless the row is known to be
    padded and the schema does not allow null.
    """
    if isinstance(schema, list):
        return [schema_without_padding(item, is_padded) for item in schema]
    if not isinstance(schema, dict):
        return schema
    is_padded = is_padded and not isinstance(schema, WholeObject)
    keeps_null = not is_padded or _allows_null(schema)
    kept: Json = {}
    for key, value in schema.items():
        if key in _NAMED_SCHEMAS and isinstance(value, dict):
            named = ((name, inner) for name, inner in value.items() if inner is not None)
            kept[key] = {name: schema_without_padding(inner, is_padded) for name, inner in named}
        elif value is not None:
            is_inner = key in _INNER_SCHEMAS or key == "additionalProperties"
            kept[key] = schema_without_padding(value, is_padded) if is_inner else value
        elif key in _MAY_BE_NULL and keeps_null and not (is_padded and key == "const"):
            kept[key] = None
    return kept


def has_padded_properties(schema: Any) -> bool:
    """Whether a schema has a property that is null, which only padding explains."""
    if isinstance(schema, list):
        return any(map(has_padded_properties, schema))
    if not isinstance(schema, dict):
        return False
    properties = schema.get("properties")
    is_padded = isinstance(properties, dict) and None in properties.values()
    return is_padded or any(map(has_padded_properties, schema.values()))


def arguments_without_padding(value: Any, schema: Any, is_padded: bool) -> Any:
    """A call's arguments without their padding. `schema` describes them, if it is known.

    A null is meant if the schema requires its key, and is padding if the schema lacks the key. Any
    other null is taken for padding only if the row is known to be padded.
    """
    schema = schema if isinstance(schema, dict) else {}
    if isinstance(value, list):
        return [arguments_without_padding(item, schema.get("items"), is_padded) for item in value]
    if isinstance(value, float) and is_padded and "integer" in _types(schema):
        return int(value) if value.is_integer() else value  # another row made the column floats
    if not isinstance(value, dict):
        return value
    is_padded = is_padded and not isinstance(value, WholeObject)
    properties: Json = schema.get("properties") or {}
    is_closed = bool(properties) and not schema.get("additionalProperties")
    required = schema.get("required")

    def is_meant(key: str) -> bool:
        if isinstance(required, list) and key in required:
            return True
        return not is_padded and (key in properties or not is_closed)

    return {
        key: arguments_without_padding(item, properties.get(key), is_padded)
        for key, item in value.items()
        if item is not None or is_meant(key)
    }


def _types(schema: Mapping[str, Any]) -> list[Any]:
    kind = schema.get("type")
    options = [option for option in schema.get("anyOf") or () if isinstance(option, dict)]
    return [*(kind if isinstance(kind, list) else [kind]), *(o.get("type") for o in options)]


def _allows_null(schema: Mapping[str, Any]) -> bool:
    return "null" in _types(schema) or schema.get("nullable") is True
