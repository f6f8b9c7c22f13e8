"""The tools that the `mcp` action calls. They tell what no app shows, and change nothing."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from envhub.envs.mobile.content.data import plain
from envhub.envs.mobile.content.tables import RandomDraws, address_of, phone_number, time_of_day
from envhub.envs.mobile.content.words import CITIES, FIRST_NAMES, LAST_NAMES, PLACES
from envhub.gui import Action, BadAction


class _Function(NamedTuple):
    description: str
    argument: str
    draw: Callable[[RandomDraws, str], dict[str, str]]


_FUNCTIONS = {
    "weather_forecast": _Function(
        "Tomorrow's weather in a city.",
        "city",
        lambda rng, _: {
            "sky": rng.choice(("sunny", "cloudy", "rain", "fog")),
            "high_celsius": str(rng.between(2, 39)),
        },
    ),
    "train_departure": _Function(
        "The next train to a city.",
        "city",
        lambda rng, _: {"time": time_of_day(rng), "platform": str(rng.between(1, 25))},
    ),
    "directory_lookup": _Function(
        "A person's entry in the staff directory.",
        "name",
        lambda rng, name: {
            "phone": phone_number(rng),
            "email": address_of(f"{name} {rng.between(10, 100)}"),
            "office": rng.choice(PLACES),
        },
    ),
    "parcel_status": _Function(
        "Where a parcel is, and the code to collect it with.",
        "tracking_number",
        lambda rng, _: {"place": rng.choice(PLACES), "code": str(rng.between(1000, 10_000))},
    ),
}

_KNOWN = {  # by argument; a city may have its country after it
    "city": rf"({'|'.join(CITIES)})(?:,.*)?",
    "name": rf"((?:{'|'.join(FIRST_NAMES)}) (?:{'|'.join(LAST_NAMES)}))",
    "tracking_number": r"(TR\d{6})",
}

DEFINITIONS: tuple[Mapping[str, Any], ...] = tuple(
    {
        "name": name,
        "description": function.description,
        "parameters": {
            "type": "object",
            "properties": {function.argument: {"type": "string"}},
            "required": [function.argument],
        },
    }
    for name, function in _FUNCTIONS.items()
)


def call_of(name: str, value: str) -> Action:
    return Action("mcp", action_name=name, action_json={_FUNCTIONS[name].argument: value})


def result_of(call: Action, seed: str) -> dict[str, str]:
    """A tool's result, which the task and the argument decide. An unknown one gives an `error`."""
    if not (function := _FUNCTIONS.get(call.action_name or "")):
        raise BadAction(f"there is no tool {call.action_name!r:.100}, only {', '.join(_FUNCTIONS)}")
    arguments = call.action_json or {}
    if [*arguments] != [function.argument] or not isinstance(arguments[function.argument], str):
        raise BadAction(f"{call.action_name} takes one text, named {function.argument}")
    value = arguments[function.argument]
    if not (known := re.fullmatch(_KNOWN[function.argument], plain(value), re.IGNORECASE)):
        return {"error": f"nothing is known for the {function.argument} {value!r:.100}"}
    return function.draw(RandomDraws(json.dumps([seed, call.action_name, known[1]])), known[1])
