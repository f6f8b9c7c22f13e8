"""The typed values of a call's arguments, where its syntax is not JSON."""

import ast
import json
from collections.abc import Mapping
from typing import Any

from envhub.agents.records.messages import Tools
from envhub.tools.calls import load_json

_JSON_WORDS = {"true": True, "false": False, "null": None}
_UNREADABLE = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


def typed_arguments(name: str, texts: Mapping[str, str], tools: Tools) -> dict[str, Any]:
    """Arguments that were written as text, with the types in the schema of the tool `name`.

    A value stays text if the schema asks for that, or if it can't be read.
    """
    tool = next((tool for tool in tools if tool.get("name") == name), {})
    schema = _as_mapping(tool.get("parameters"))
    properties = _as_mapping(schema.get("properties"))
    definitions = _as_mapping(schema.get("$defs"))
    return {
        key: _typed(text, _types(properties.get(key), definitions)) for key, text in texts.items()
    }


def python_calls(text: str) -> list[dict[str, Any]]:
    """Calls such as `add(a=1)`, in a list or one on each line. Nothing is run.

    Raises:
        ValueError: The text has anything but calls with literal keyword arguments.
    """
    try:
        values = [line.value for line in ast.parse(text.strip()).body]  # type: ignore[attr-defined]
        calls = [call for value in values for call in getattr(value, "elts", [value])]
        if any(call.args or not all(k.arg for k in call.keywords) for call in calls):
            raise ValueError("an argument has no name")
        return [
            {"name": ast.unparse(c.func), "arguments": {k.arg: _value(k.value) for k in c.keywords}}
            for c in calls
        ]
    except (AttributeError, *_UNREADABLE) as error:
        raise ValueError("not a list of calls") from error


def _types(schema: Any, definitions: Mapping[str, Any]) -> set[str]:
    """The JSON types that a schema allows. It is empty if the schema doesn't say."""
    schema = _as_mapping(schema)
    if "$ref" in schema:
        return _types(definitions.get(str(schema["$ref"]).rpartition("/")[2]), {}) or {"object"}
    types = {str(name) for name in _as_list(schema.get("type"))}
    for value in _as_list(schema.get("enum")):
        types.add("string" if isinstance(value, str) else "number")
    for key in ("anyOf", "oneOf", "allOf"):
        types.update(*(_types(option, definitions) for option in _as_list(schema.get(key))))
    return types


def _typed(text: str, types: set[str]) -> Any:
    if "null" in types and text.strip() in ("null", "None"):
        return None
    if not types:  # any value would do, and only a list or an object is plainly no text
        value = load_json(text)
        return value if isinstance(value, list | dict) else text
    if "string" in types:
        return text
    try:
        return json.loads(text, strict=False)
    except _UNREADABLE:
        pass
    try:  # some templates write `True` and `['a']`
        return _value(ast.parse(text.strip(), mode="eval").body)
    except _UNREADABLE:
        return text


class _JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_JSON_WORDS[node.id]) if node.id in _JSON_WORDS else node


def _value(node: ast.expr) -> Any:
    """The JSON value of a Python literal, which may hold JSON's `true`, `false` and `null`."""
    return json.loads(json.dumps(ast.literal_eval(_JsonWords().visit(node))))


def _as_mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]
