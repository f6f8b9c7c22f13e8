"""A tool as agents are told of it, and the way between its calls and actions."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from envhub.actions import ActionSchema
from envhub.tools.calls import BadCall, Call, load_json, read_calls

_MAX_LISTED_CHOICES = 100


@dataclass(frozen=True)
class ToolSchema(ActionSchema):
    """An action whose arguments have the types of a JSON schema, `parameters`."""

    parameters: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, name: str, description: str, parameters: Mapping[str, Any], final: bool) -> Self:
        """The schema of a tool, with a pattern that has a slot for each required parameter."""
        inlined = _inlined(parameters, parameters.get("$defs", {}))
        if '"$ref"' not in json.dumps(inlined, default=str):
            parameters = {key: value for key, value in inlined.items() if key != "$defs"}
        properties = parameters.get("properties", {})
        required = parameters.get("required", [])
        properties = {n: p if isinstance(p, dict) else {} for n, p in properties.items()}
        properties |= {name: {} for name in required if name not in properties}
        slots = {n: "<" + re.sub(r"[^a-z0-9_]|^\d", "_", n.lower()) + ">" for n in required}
        if len(required) <= 1:
            pattern = f"{name}[{''.join(slots.values())}]"
        else:
            quoted = {n: f'"{s}"' if _is_text(properties[n]) else s for n, s in slots.items()}
            pairs = ", ".join(f"{json.dumps(n)}: {slot}" for n, slot in quoted.items())
            pattern = f'{{"name": "{name}", "arguments": {{{pairs}}}}}'
        texts = {n: _explain(p, n in slots) for n, p in properties.items()}
        whole = {**parameters, "type": "object", "properties": properties, "required": required}
        return cls(name, pattern, description, texts, final, whole)

    @property
    def patterns(self) -> tuple[str, ...]:
        """What `info["actions"]` lists: each choice of an only argument, or else the pattern."""
        choices = self.parameters["properties"][self._sole].get("enum", ()) if self._sole else ()
        if 0 < len(choices) <= _MAX_LISTED_CHOICES:
            return tuple(self.action(**{self._sole: choice}) for choice in choices)
        return (self.pattern,)

    def json_schema(self) -> dict[str, Any]:
        return {"name": self.name, "description": self.description, "parameters": self.parameters}

    def action(self, /, **arguments: Any) -> str:
        if self._sole and [*arguments] == [self._sole]:
            value = arguments[self._sole]
            if isinstance(value, str) and value == value.strip():
                return str(Call(self.name, value))
            if isinstance(value, int | float):
                return str(Call(self.name, json.dumps(value)))
        return str(Call(self.name, arguments or ""))

    def arguments_of(self, action: str) -> dict[str, Any] | None:
        try:
            call, *others = read_calls(action)
            return self.named(call.arguments) if call.name == self.name and not others else None
        except BadCall:
            found = super().arguments_of(action)  # a pattern is no JSON where a slot is a number
            if not found:
                return found
            return dict(zip(self.parameters["required"], found.values(), strict=False))

    def named(self, arguments: Mapping[str, Any] | str) -> dict[str, Any]:
        """The arguments by name. Text is read as JSON where the tool takes no text."""
        properties = self.parameters["properties"]
        if isinstance(arguments, str):
            text = arguments.strip()
            required = self.parameters["required"]
            sole = self._sole or (next(iter(properties), "") if not required else "")
            if text and not sole:
                raise BadCall(f"Write it as {self.pattern}")
            arguments = {sole: text} if text or self._sole else {}
        return {name: _typed(value, properties.get(name)) for name, value in arguments.items()}

    @property
    def _sole(self) -> str:
        """The name of the only required parameter, if there is exactly one."""
        required = self.parameters["required"]
        return required[0] if len(required) == 1 else ""


def _inlined(schema: Any, definitions: Mapping[str, Any]) -> Any:
    """The schema with each reference replaced by its definition. A recursive one stays."""
    if isinstance(schema, list):
        return [_inlined(item, definitions) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    name = str(schema.get("$ref")).removeprefix("#/$defs/")
    if name in definitions:
        rest = {key: value for key, value in schema.items() if key != "$ref"}
        others = {key: value for key, value in definitions.items() if key != name}
        return _inlined({**definitions[name], **rest}, others)
    return {key: _inlined(value, definitions) for key, value in schema.items()}


def _is_text(schema: Mapping[str, Any]) -> bool:
    """Whether a string is allowed. One of an unknown type counts."""
    if options := schema.get("anyOf"):
        return any(isinstance(option, dict) and _is_text(option) for option in options)
    return "$ref" not in schema and "string" in schema.get("type", "string")


def _typed(value: Any, schema: Mapping[str, Any] | None) -> Any:
    if schema is None:
        return value
    if isinstance(value, str) and not _is_text(schema):
        parsed = load_json(value)
        return value if parsed is None else parsed
    if schema.get("type") == "string" and type(value) in (int, float):
        return str(value)
    return value


def _explain(schema: Mapping[str, Any], required: bool) -> str:
    type_name = _type_name(schema)
    text = str(schema.get("description", ""))
    facts = [] if required else ["optional"]
    if type_name not in ("string", ""):
        facts.append(type_name)
    return f"{text} ({', '.join(facts)})".strip() if facts else text


def _type_name(schema: Any) -> str:
    """A type in a few words."""
    if not isinstance(schema, Mapping):
        return ""
    if "enum" in schema:
        return "one of " + ", ".join(map(str, schema["enum"]))
    if "anyOf" in schema:
        return " or ".join(name for name in map(_type_name, schema["anyOf"]) if name != "null")
    if fields := schema.get("properties"):
        pairs = ", ".join(f'"{name}": {_type_name(fields[name])}' for name in fields)
        return f"JSON {{{pairs}}}"
    if items := _type_name(schema.get("items")):
        return f"JSON list of {items}"
    return str(schema.get("type", ""))
