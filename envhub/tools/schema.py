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
            required = self.parameters["required"]
            return found and dict(zip(required, found.values(), strict=False))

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
        required = self.parameters["required"]
        return required[0] if len(required) == 1 else ""


def _inlined(schema: Any, definitions: Mapping[str, Any]) -> Any:
    """With each reference replaced by what it names. A recursive one stays."""
    if isinstance(schema, list):
        return [_inlined(item, definitions) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    if (name := str(schema.get("$ref")).removeprefix("#/$defs/")) in definitions:
        own = {key: value for key, value in schema.items() if key != "$ref"}
        others = {key: value for key, value in definitions.items() if key != name}
        return _inlined({**definitions[name], **own}, others)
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
        return value if (parsed := load_json(value)) is None else parsed
    if schema.get("type") == "string" and type(value) in (int, float):
        return str(value)
    return value


def _explain(schema: Mapping[str, Any], required: bool) -> str:
    kind = _kind(schema)
    text = str(schema.get("description", ""))
    facts = ", ".join(["optional"] * (not required) + [kind] * (kind not in ("string", "")))
    return f"{text} ({facts})".strip() if facts else text


def _kind(schema: Any) -> str:
    """A type in a few words."""
    if not isinstance(schema, Mapping):
        return ""
    if "enum" in schema:
        return "one of " + ", ".join(map(str, schema["enum"]))
    if "anyOf" in schema:
        return " or ".join(kind for kind in map(_kind, schema["anyOf"]) if kind != "null")
    if fields := schema.get("properties"):
        return "JSON {" + ", ".join(f'"{name}": {_kind(fields[name])}' for name in fields) + "}"
    if items := _kind(schema.get("items")):
        return f"JSON list of {items}"
    return str(schema.get("type", ""))
