"""What fingers and typing do to a phone."""

from envhub.envs.mobile.apps import APPS
from envhub.envs.mobile.layout import WIDTH, ScreenLayout
from envhub.envs.mobile.state import Phone
from envhub.gui import Action, BadAction
from envhub.gui.geometry import Size, stroke

MAX_FIELD_CHARS = 500
_GLIDE = 2.0
"""A list goes on moving after a swipe, and not after a drag."""


def perform(action: Action, phone: Phone, layout: ScreenLayout, size: Size) -> Phone:
    """The phone after an action. One that is not for the screen only clears the toast."""
    phone = phone.with_toast("") if phone.toast else phone
    scale = WIDTH / size[0]
    match action.action_type:
        case "click" | "double_tap" | "long_press":
            return _tap(phone, layout, (action.x or 0) * scale, (action.y or 0) * scale)
        case "scroll" | "swipe" | "drag":
            x, y, end_x, end_y = stroke(action, size)
            if abs(end_y - y) > abs(end_x - x) and layout.last_top:
                distance = (y - end_y) * scale * (1 if action.action_type == "drag" else _GLIDE)
                return phone.with_frame(top=layout.scrolled(distance))
        case "input_text":
            if action.x is not None and action.y is not None:
                widget = layout.at(action.x * scale, action.y * scale)
                if not (widget and widget.kind == "field"):
                    raise BadAction("there is no field at that place")
                phone = phone.with_frame(focus=widget.key)
            return _type(phone, layout, action.text or "", bool(action.clear_text))
        case "keyboard_enter":
            return phone.with_frame(focus="")
        case "navigate_back":
            return phone.back()
        case "navigate_home":
            return phone.home()
        case "open_app":
            return _open(phone, action.app_name or "")
    return phone


def _tap(phone: Phone, layout: ScreenLayout, x: float, y: float) -> Phone:
    left, top, right, bottom = layout.panel
    if layout.view.style == "dialog" and not (left <= x < right and top <= y < bottom):
        return phone.back()
    widget = layout.at(x, y)
    if widget and widget.opens:
        return phone.open(widget.opens)
    return widget.tap(phone) if widget and widget.tap else phone


def _type(phone: Phone, layout: ScreenLayout, text: str, replaces: bool) -> Phone:
    for widget, _ in layout.in_sight:
        if widget.kind == "field" and widget.key == phone.frame.focus:
            value = text if replaces else widget.value + text
            if len(value) > MAX_FIELD_CHARS:
                raise BadAction(f"a field holds {MAX_FIELD_CHARS} characters")
            return phone.enter(widget.key, value)
    raise BadAction("no field has the focus: tap one first")


def _open(phone: Phone, name: str) -> Phone:
    for app in APPS.values():
        if name.strip().casefold() in (app.name.casefold(), app.package):
            return phone.home().open(app.page)
    raise BadAction(f"there is no app {name[:100]!r}, only {', '.join(APPS)}")
