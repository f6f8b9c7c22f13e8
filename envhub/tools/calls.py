"""Tool calls as the text of an action: `name[text]`, or JSON for several arguments."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from envhub.errors import EnvHubError

_BRACKETED = re.compile(r"([\w.-]+) ?\[(.*)\]", re.DOTALL)
MAX_DEPTH = 50
MAX_CALLS = 16
_MAX_ACTION_CHARS = 100_000


class BadCall(EnvHubError):
    """An action is no call, names no tool, or has wrong arguments. The agent is told why."""


@dataclass(frozen=True)
class Call:
    """One call of a tool. `str(call)` is the action that makes it.

    Attributes:
        name: The tool's name.
        arguments: The arguments by name, or the text of the only required one.
    """

    name: str
    arguments: Mapping[str, Any] | str

    def __str__(self) -> str:
        if isinstance(self.arguments, str):
            return f"{self.name}[{self.arguments}]"
        data = {"name": self.name, "arguments": dict(self.arguments)}
        return json.dumps(data, ensure_ascii=False, default=str)


def read_calls(action: str) -> list[Call]:
    """The call in an action, or the calls in a JSON list."""
    action = action.strip()
    if found := _BRACKETED.fullmatch(action):
        return [Call(found[1], found[2])]
    data = load_json(action)
    calls = [call_from_json(item) for item in (data if isinstance(data, list) else [data])]
    if not calls or None in calls:
        raise BadCall('Write a call as name[text], or as {"name": "...", "arguments": {...}}.')
    return [call for call in calls if call]


def check_length(action: str) -> None:
    """Raise `BadCall` if an action is longer than an environment of tools takes."""
    if len(action) > _MAX_ACTION_CHARS:
        raise BadCall(f"an action may have {_MAX_ACTION_CHARS:,} characters.")


def read_step_calls(action: str) -> list[Call]:
    """The calls in an action, of which one step may have `MAX_CALLS`."""
    calls = read_calls(action)
    if len(calls) > MAX_CALLS:
        raise BadCall(f"an action may have {MAX_CALLS} calls.")
    return calls


def call_from_json(data: object) -> Call | None:
    """The call in a JSON object, or None. Takes Llama's `parameters` and OpenAI's string too."""
    if not isinstance(data, dict) or not isinstance(data.get("name"), str) or not data["name"]:
        return None
    arguments = data.get("arguments", data.get("parameters", {}))
    arguments = load_json(arguments or "{}") if isinstance(arguments, str) else arguments
    if not (isinstance(arguments, dict) and is_shallow(arguments)):
        return None
    return Call(data["name"], arguments)


def load_json(text: str) -> Any:
    """The value of a JSON text, or None. Strings may hold raw line breaks, as models write them."""
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None


def as_json_value(value: Any) -> Any:
    """What stands in JSON for an object that has no form there: an array's items, or its text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def is_shallow(data: dict[str, Any]) -> bool:
    """Whether JSON is nested little enough that copying or printing it can't overflow the stack."""
    level: list[Any] = [data]
    for _ in range(MAX_DEPTH):
        contents = (part.values() if isinstance(part, dict) else part for part in level)
        level = [v for values in contents for v in values if isinstance(v, dict | list)]
        if not level:
            return True
    return False
