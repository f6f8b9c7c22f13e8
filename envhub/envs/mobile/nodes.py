"""A layout as the tree that uiautomator would give."""

from functools import cached_property, lru_cache
from typing import Any

from envhub.envs.mobile.layout import HEIGHT, WIDTH, ScreenLayout
from envhub.gui.screen import Bounds, Screen, ViewNode

_CLASSES = {  # every other kind of widget is a TextView
    "row": "LinearLayout",
    "switch": "Switch",
    "knob": "Switch",
    "radio": "RadioButton",
    "field": "EditText",
    "button": "Button",
    "fab": "Button",
    "app": "Button",
    "icon": "ImageButton",
}


@lru_cache(4096)
def to_pixels(box: Bounds, scale: float) -> Bounds:
    left, top, right, bottom = box
    return int(left * scale), int(top * scale), int(right * scale), int(bottom * scale)


class PhoneScreen(Screen):
    """A layout as a screen. Its widgets are the elements, so the tree is built only on demand.

    While a dialog is open, the screen has only the dialog.
    """

    _rows: slice
    _window: Bounds
    _width: int

    def __init__(self, layout: ScreenLayout, app: str, focus: str, width: int) -> None:
        scale = width / WIDTH
        elements = [
            _node(kind, label, detail, value, bool(opens or tap), key == focus != "", box, scale)
            for (kind, label, detail, _, opens, value, tap, key, _), box in layout.in_sight
        ]
        rows = slice(len(layout.above), len(layout.in_sight) - len(layout.below))
        fields = vars(self)  # the dataclass is frozen
        fields.update(app=app, elements=tuple(elements), scrolls=layout.last_top > 0)
        fields.update(_rows=rows, _window=layout.window, _width=width)

    @cached_property
    def root(self) -> ViewNode:
        window = to_pixels(self._window, self._width / WIDTH)
        rows = self.elements[self._rows]
        body = ViewNode(window, "android.widget.ScrollView", children=rows, scrollable=self.scrolls)
        children = (*self.elements[: self._rows.start], body, *self.elements[self._rows.stop :])
        whole = 0, 0, self._width, self._width * HEIGHT // WIDTH
        return ViewNode(whole, "android.widget.FrameLayout", children=children)


@lru_cache(8192)
def _node(
    kind: str,
    label: str,
    detail: str,
    value: Any,
    takes_taps: bool,
    has_focus: bool,
    box: Bounds,
    scale: float,
) -> ViewNode:
    bounds = to_pixels(box, scale)
    name = f"android.widget.{_CLASSES.get(kind, 'TextView')}"
    if kind == "field":
        return ViewNode(bounds, name, value, label, clickable=True, focused=has_focus)
    if kind == "icon":
        return ViewNode(bounds, name, "", label, clickable=True)
    if kind in ("switch", "knob"):
        return ViewNode(bounds, name, label, clickable=True, checked=value)
    if kind == "radio":
        return ViewNode(bounds, name, label, clickable=True, selected=value)
    if kind == "sent":
        label = f"You: {label}"
    return ViewNode(bounds, name, f"{label}, {detail}" if detail else label, clickable=takes_taps)
