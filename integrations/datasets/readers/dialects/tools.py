"""The tools that a row offers, as function schemas."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from envhub.agents.records.codec import Json
from envhub.agents.records.messages import Tools
from envhub.errors import DataError
from envhub.integrations.datasets.readers.dialects.padding import (
    has_padded_properties,
    schema_without_padding,
)
from envhub.integrations.datasets.readers.dialects.values import (
    given,
    is_nested,
    objects_in,
    unpacked,
)

TOOL_KEYS = ("tools", "functions", "tool_defs")
"""The usual names under which a row or a message has the tools."""

_ABOUT_CALLS = re.compile("call|result|response|output|choice")
_JSON_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
_JSON_TYPES |= {"list": "array", "tuple": "array", "set": "array", "dict": "object"}
_JSON_TYPES |= {name: name for name in _JSON_TYPES.values()}


def tools_of(value: Any, key: str = "tools", is_padded: bool = False) -> Tools:
    """The function schemas in a field that holds one tool, or a list of them."""
    listed = unpacked(value or []) or []
    tools = objects_in([listed] if isinstance(listed, dict) else listed, key)
    is_padded = (is_padded and is_nested(value)) or has_padded_properties(tools)
    return tuple(_function(tool, key, is_padded) for tool in tools)


def tool_keys(holder: Mapping[str, Any]) -> list[str]:
    """The fields that hold tools: the usual ones, or else any of a like name with schemas."""
    named = [key for key in holder if "tool" in key or "function" in key]
    keys = named and given(holder, (key for key in named if not _ABOUT_CALLS.search(key)))
    return [key for key in keys if key in TOOL_KEYS] or [k for k in keys if _is_tools(holder[k])]


def tools_in(holders: Iterable[Mapping[str, Any]], is_padded: bool) -> Tools:
    """The tools in a row and in its messages."""
    return merged(
        *(tools_of(one[key], key, is_padded) for one in holders for key in tool_keys(one))
    )


def merged(*lists: Tools) -> Tools:
    """The tools of all the lists. A name that an earlier list has is left out of a later one."""
    tools = list[Mapping[str, Any]]()
    for listed in lists:
        known = {tool["name"] for tool in tools}
        tools += [tool for tool in listed if tool["name"] not in known]
    return tuple(tools)


def _is_tools(value: Any) -> bool:
    """Whether a value is one tool or a list of them, and not their names or a call."""
    try:
        tools = tools_of(value)
    except (DataError, ValueError):
        return False
    return any(
        "description" in tool or "properties" in str(tool.get("parameters")) for tool in tools
    )


def _function(tool: Json, key: str, is_padded: bool) -> Json:
    """A tool as `name`, `description` and `parameters`, which is a JSON schema."""
    function: Json = schema_without_padding(tool.get("function") or tool, is_padded)
    if not isinstance(function.get("name"), str):
        raise DataError(f"each of the {key!r} needs a 'name': {tool!r:.60}")
    if function.get("type") == "function":
        del function["type"]
    for name in given(function, ("input_schema", "inputSchema")):
        function["parameters"] = function.pop(name)
    if isinstance(function.get("parameters"), str):
        function["parameters"] = unpacked(function["parameters"] or "{}")
    parameters = function.get("parameters")
    if parameters and isinstance(parameters, dict) and all(map(_is_typed, parameters.values())):
        function["parameters"] = _object_schema(parameters, is_padded)
    return function


def _is_typed(parameter: Any) -> bool:
    return isinstance(parameter, dict) and isinstance(parameter.get("type"), str)


def _object_schema(parameters: Json, is_padded: bool) -> Json:
    """The schema for parameters that are listed by name, with types such as `int, optional`."""
    properties = {}
    required = []
    for name, parameter in parameters.items():
        kind, *words = re.findall(r"\w+", parameter["type"].lower()) or [""]
        described = schema_without_padding(parameter, is_padded)
        del described["type"]
        is_optional = "optional" in (kind, *words) or "default" in (*words, *described)
        if described.pop("required", not is_optional):
            required.append(name)
        kind = words[0] if kind == "optional" and words else kind
        properties[name] = {"type": _JSON_TYPES[kind]} if kind in _JSON_TYPES else {}
        properties[name] |= described
    return {"type": "object", "properties": properties, "required": required}
