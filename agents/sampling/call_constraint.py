"""The constraint under which a model writes a call of one of a chat's tools."""

import itertools
import json
import math
from collections.abc import Mapping
from typing import Any

from envhub.actions import NOT_IN_FREE_TEXT, as_pattern
from envhub.agents.records.messages import Tools
from envhub.agents.records.model_calls import Constraint
from envhub.agents.sampling.tool_calls import CLOSE, OPEN
from envhub.errors import ConfigError

_MAX_CHOICES_PER_TOOL = 100
_MAX_CHARS = 100_000
_TEXT = ' "<text>"'
_NUMBER = "<number>"
_ANY = "<json>"


def calls_constraint(tools: Tools, max_tokens: int, or_text: bool) -> Constraint | None:
    """The constraint for one call of one of `tools`, or with `or_text` for a line of text too.

    A call has only the required arguments. Names, enums, booleans and the quotes around strings are
    fixed. Other values are free text.
    """
    choices = list[str]()
    size = 0
    for tool in tools:
        schema = tool.get("parameters") or {}
        properties = {**schema.get("properties", {})}
        definitions = schema.get("$defs", {})
        names = [_literal(name) for name in schema.get("required", ())]
        values = [_values(properties.get(n), definitions) for n in schema.get("required", ())]
        if sum(math.log(len(v)) for v in values) > math.log(_MAX_CHOICES_PER_TOOL + 0.5):
            values = [_loosened(options) for options in values]
        for chosen in itertools.product(*values):
            pairs = ", ".join(f"{name}:{value}" for name, value in zip(names, chosen, strict=True))
            call = f'{{"name": {_literal(tool["name"])}, "arguments": {{{pairs}}}}}'
            choices.append(f"{as_pattern(OPEN)}\n{call}\n{CLOSE}")
            size += len(call)
            if size > _MAX_CHARS:
                raise ConfigError(
                    f"the possible calls have over {_MAX_CHARS:,} characters, "
                    "which is the limit for constrained sampling"
                )
    if not choices:
        return None
    has_json = any(_ANY in choice for choice in choices)
    banned = "\n\r<" if has_json else NOT_IN_FREE_TEXT + '"\\<'
    if or_text:
        choices.append("<text>")
    return Constraint(tuple(choices), max_tokens, banned)


def has_plain_arguments(tool: Mapping[str, Any]) -> bool:
    """Whether all the tool's arguments are required, and are texts or fixed values."""
    schema = tool.get("parameters") or {}
    properties = {**schema.get("properties", {})}
    values = {v for p in properties.values() for v in _values(p, schema.get("$defs", {}))}
    return properties.keys() <= {*schema.get("required", ())} and not values & {_NUMBER, _ANY}


def _values(schema: Any, definitions: Mapping[str, Any]) -> list[str]:
    """The patterns that may follow an argument's colon."""
    if isinstance(schema, Mapping) and "$ref" in schema:
        schema = definitions.get(schema["$ref"].removeprefix("#/$defs/"), {"type": "object"})
    if not isinstance(schema, Mapping):
        return [_TEXT]
    types = set[str]()
    for option in schema.get("anyOf") or [schema]:
        declared = "object" if "$ref" in option else option.get("type", "string")
        types.update([declared] if isinstance(declared, str) else declared)
    literals = [schema["const"]] if "const" in schema else schema.get("enum")
    if not literals and types - {"null"} == {"boolean"}:
        literals = [True, False]
    if literals:
        return [f" {_literal(value)}" for value in literals]
    if "string" in types:
        return [_TEXT]
    return [_NUMBER if types & {"integer", "number"} else _ANY]


def _loosened(options: list[str]) -> list[str]:
    if len(options) == 1:
        return options
    return [_TEXT if all(option.startswith(' "') for option in options) else _NUMBER]


def _literal(value: Any) -> str:
    return as_pattern(json.dumps(value, ensure_ascii=False))
