"""The GUI actions as an agent is told of them: tool schemas, and those that a screen admits."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from envhub.actions import ActionSchema
from envhub.gui.actions import DIRECTIONS, NEEDS, TAPS, Action, BadAction
from envhub.gui.screen import Screen, ViewNode

_PURPOSES = {
    "click": "Tap.",
    "double_tap": "Tap twice.",
    "long_press": "Touch and hold.",
    "input_text": "Type into the focused field.",
    "keyboard_enter": "Press Enter.",
    "scroll": "Scroll. `down` shows what is further down.",
    "swipe": "Move a finger across the screen.",
    "drag": "Drag from one point to another.",
    "open_app": "Open an app.",
    "navigate_back": "Go back.",
    "navigate_home": "Go to the home screen.",
    "wait": "Wait a moment.",
    "ask_user": "Ask the user what the task leaves open.",
    "mcp": "Call a tool.",
    "answer": "Answer the task's question, and end.",
    "finished": "End, with the task done.",
}
_NUMBERS = ("x", "y", "index", *NEEDS["drag"])


@dataclass(frozen=True)
class GuiTool(ActionSchema):
    """A type of action, whose arguments are its fields."""

    def json_schema(self) -> dict[str, Any]:
        kinds: dict[str, Any] = {name: {"type": "integer"} for name in _NUMBERS}
        kinds |= {"action_json": {"type": "object"}}
        kinds |= {"direction": {"type": "string", "enum": [*DIRECTIONS]}}
        properties = {name: kinds.get(name, {"type": "string"}) for name in self.arguments}
        parameters = {"type": "object", "properties": properties, "required": [*properties]}
        return {"name": self.name, "description": self.description, "parameters": parameters}

    def action(self, /, **arguments: Any) -> str:
        return json.dumps({"action_type": self.name} | arguments, ensure_ascii=False, default=str)

    def arguments_of(self, action: str) -> dict[str, Any] | None:
        try:
            fields = Action.parse(action).to_json()
        except BadAction:
            return None
        return fields if fields.pop("action_type") == self.name else None


def gui_tools(types: Collection[str], by_index: bool) -> tuple[GuiTool, ...]:
    fields: Mapping[str, tuple[str, ...]] = {**NEEDS, "mcp": ("action_name", "action_json")}
    fields = {**fields, **dict.fromkeys(TAPS, ("index",))} if by_index else fields
    return tuple(
        GuiTool(kind, _pattern(kind, fields[kind]), purpose, dict.fromkeys(fields[kind], ""))
        for kind, purpose in _PURPOSES.items()
        if kind in types
    )


def tap(kind: str, index: int, element: ViewNode, by_index: bool) -> str:
    """The text of a tap on an element."""
    if by_index:
        return f'{{"action_type": "{kind}", "index": {index}}}'
    return '{{"action_type": "{}", "x": {}, "y": {}}}'.format(kind, *element.centre)


def admissible(screen: Screen, types: Collection[str], by_index: bool) -> tuple[str, ...]:
    """One action for each thing that can be done here. Taps elsewhere, and drags, are valid too."""
    found = []
    is_typing = False
    for index, element in enumerate(screen.elements):
        if element.focused and element.is_field:
            is_typing = True
        if element.enabled and (element.clickable or element.is_field):
            found.append(_click_on(index) if by_index else tap("click", index, element, False))
        if element.long_clickable and element.enabled and not element.is_field:
            found.append(tap("long_press", index, element, by_index))
    return (*found, *_untargeted(frozenset(types), is_typing, screen.scrolls))


@lru_cache(256)
def _click_on(index: int) -> str:
    return str(Action("click", index=index))


@lru_cache(64)
def _untargeted(types: frozenset[str], is_typing: bool, scrolls: bool) -> tuple[str, ...]:
    kinds = (*_TYPING * is_typing, *_SCROLLING * scrolls, *_ALWAYS)
    return tuple(action for kind, action in kinds if kind in types)


def _pattern(kind: str, fields: tuple[str, ...]) -> str:
    slots = (f"<{n}>" if n in (*_NUMBERS, "action_json") else f'"<{n}>"' for n in fields)
    pairs = "".join(f', "{name}": {slot}' for name, slot in zip(fields, slots, strict=True))
    return f'{{"action_type": "{kind}"{pairs}}}'


def _listed(*kinds: str) -> tuple[tuple[str, str], ...]:
    return tuple((kind, _pattern(kind, NEEDS[kind])) for kind in kinds)


_TYPING = _listed("input_text", "keyboard_enter")
_SCROLLING = tuple(("scroll", str(Action("scroll", direction=way))) for way in DIRECTIONS[:2])
_ALWAYS = _listed("navigate_back", "navigate_home", "ask_user", "answer", "finished")
