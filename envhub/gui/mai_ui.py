"""MAI-UI's replies: `<thinking>`, then a `<tool_call>` with coordinates from 0 to 999."""

import json
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from envhub.gui.actions import DIRECTIONS, MAX_CHARS, TAPS, Action, BadAction, check_depth
from envhub.gui.geometry import GRID, Size, finger_of, gesture, is_on_screen, to_grid, to_pixel

Swipes = Literal["scroll", "swipe"]

_FUNCTION = "mobile_use"
_NAMES = {"double_tap": "double_click", "input_text": "type"}
_TYPES = {name: kind for kind, name in _NAMES.items()}
_BUTTONS = {
    "back": "navigate_back",
    "home": "navigate_home",
    "enter": "keyboard_enter",
    "menu": "unknown",
}
STARTS = ("start_coordinate", "coordinate")
ENDS = ("end_coordinate", "coordinate2")
"""The names of a stroke's two points, in MAI-UI and in Qwen-VL."""

_DECODER = json.JSONDecoder(strict=False)


class MaiReply(NamedTuple):
    thinking: str
    action: Action


def read_reply(reply: str, size: Size, swipes: Swipes = "scroll") -> MaiReply:
    """Raises `BadAction`. As a `scroll`, which is MAI-UI's own route, a swipe loses its start."""
    thinking, call = _split(reply, "thinking", "tool_call")
    name = call.get("name", _FUNCTION)
    arguments = call.get("arguments", {})
    if name != _FUNCTION:
        fields = {"action_type": "mcp", "action_name": name, "action_json": arguments}
    elif isinstance(arguments, dict):
        fields = _fields(arguments, size, swipes)
    else:
        raise BadAction("the arguments are no JSON object")
    return MaiReply(thinking, Action.from_json(fields))


def write_reply(action: Action, size: Size, thinking: str | None = None) -> str:
    """The inverse. It can't say a tap by `index`, or a point outside the screen."""
    call: dict[str, Any] = {"name": action.action_name, "arguments": action.action_json or {}}
    if action.action_type != "mcp":
        call = {"name": _FUNCTION, "arguments": _arguments(action, size)}
    text = json.dumps(call, ensure_ascii=False, separators=(",", ":")).replace("</", "<\\/")
    said = f"<tool_call>\n{text}\n</tool_call>"
    if thinking is None:
        return said
    return f"<thinking>\n{thinking.replace('</think', '</ think')}\n</thinking>\n{said}"


def read_grounding(reply: str, size: Size, grid: int = GRID) -> tuple[int, int]:
    """The pixel that a grounding reply's `<answer>` names. Raises `BadAction`."""
    return _point(_split(reply, "grounding_think", "answer")[1].get("coordinate"), size, grid)


def _split(reply: str, thought: str, tag: str) -> tuple[str, dict[str, Any]]:
    """The reasoning, and the object in the first block after it."""
    if len(reply) > MAX_CHARS:
        raise BadAction(f"a reply may have {MAX_CHARS:,} characters")
    splits = [reply.partition(f"</{name}>") for name in (thought, "think")]
    before, rest = next(((a, b) for a, _, b in splits if f"<{tag}>" in b), ("", reply))
    thinking = before.split(f"<{thought}>", 1)[-1].strip().removeprefix("<think>")
    body = rest.partition(f"<{tag}>")[2].lstrip().lstrip('"').lstrip()
    try:
        data, end = _DECODER.raw_decode(body)
    except (ValueError, RecursionError):
        data = None
        end = 0
    if not isinstance(data, dict) or f"</{tag}>" not in body[end:]:
        raise BadAction(f"the reply has no JSON object in <{tag}> tags")
    check_depth(data)
    return thinking.strip().strip('"'), data


def _fields(given: Mapping[str, Any], size: Size, swipes: Swipes) -> dict[str, Any]:
    def at(name: str, prefix: str = "") -> dict[str, int]:
        x, y = _point(given.get(name), size, GRID)
        return {f"{prefix}x": x, f"{prefix}y": y}

    start, end = (next(filter(given.get, names), "") for names in (STARTS, ENDS))
    match kind := _TYPES.get(str(given.get("action")), given.get("action")):
        case "click" | "double_tap" | "long_press":
            return {"action_type": kind} | at("coordinate")
        case "input_text" | "answer" | "ask_user" | "wait":
            return {"action_type": kind, "text": given.get("text")}
        case "swipe" | "drag" if end or kind == "drag":
            return {"action_type": "drag"} | at(start, "start_") | at(end, "end_")
        case "swipe" if (finger := _finger(given)) in DIRECTIONS:
            point = at(start) if start else {}
            return gesture(swipes, finger).to_json() | (point if swipes == "swipe" else {})
        case "open":
            return {"action_type": "open_app", "app_name": given.get("text")}
        case "system_button" if (button := str(given.get("button")).lower()) in _BUTTONS:
            return {"action_type": _BUTTONS[button]}
        case "terminate":
            return {"action_type": "finished", "text": given.get("status")}
    raise BadAction(f"{_FUNCTION} can't do {dict(given)!r:.100}")


def _finger(given: Mapping[str, Any]) -> Any:
    """A swipe's direction. The default is up, unless other arguments may say where it goes."""
    start = given.get("coordinate") or []
    is_bare = given.keys() <= {"action", "coordinate"} and isinstance(start, list)
    return given.get("direction", "up" if is_bare and len(start) <= 2 else None)


def _arguments(action: Action, size: Size) -> dict[str, Any]:
    def at(x: int | None, y: int | None) -> list[int]:
        if x is None or y is None:
            raise BadAction(f"MAI-UI's {action.action_type} needs coordinates")
        if not is_on_screen(Action("click", x, y), size):
            raise BadAction("the point is outside the {} x {} screen".format(*size))
        return [to_grid(x, size[0]), to_grid(y, size[1])]

    match kind := action.action_type:
        case _ if kind in TAPS:
            return {"action": _NAMES.get(kind, kind), "coordinate": at(action.x, action.y)}
        case "input_text" | "answer" | "ask_user":
            return {"action": _NAMES.get(kind, kind), "text": action.text}
        case "swipe" | "scroll":
            action.check_complete()
            has_start = kind == "swipe" and None not in (action.x, action.y)
            start = {"coordinate": at(action.x, action.y)} if has_start else {}
            return {"action": "swipe", "direction": finger_of(action)} | start
        case "drag":
            start_at = at(action.start_x, action.start_y)
            end_at = at(action.end_x, action.end_y)
            return {"action": kind, "start_coordinate": start_at, "end_coordinate": end_at}
        case "open_app":
            return {"action": "open", "text": action.app_name}
        case "finished" | "status":
            failed = action.text == "fail" or action.goal_status == "infeasible"
            return {"action": "terminate", "status": "fail" if failed else "success"}
        case "wait":
            return {"action": kind}
    return {"action": "system_button", "button": {v: k for k, v in _BUTTONS.items()}[kind]}


def _point(given: Any, size: Size, grid: int) -> tuple[int, int]:
    """Four numbers are a box, and stand for its centre."""
    is_list = isinstance(given, list) and len(given) in (2, 4)
    if not (is_list and all(type(n) in (int, float) for n in given)):
        raise BadAction(f"a coordinate is two numbers, not {given!r:.60}")
    if outside := [n for n in given if not 0 <= n <= grid]:
        raise BadAction(f"a coordinate is a whole number from 0 to {grid}, not {outside[0]!r:.60}")
    x, y = (2 * sum(given[axis::2]) / len(given) for axis in (0, 1))
    return to_pixel(x, size[0], grid), to_pixel(y, size[1], grid)
