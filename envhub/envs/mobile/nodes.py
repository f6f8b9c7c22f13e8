"""A layout as the tree that uiautomator would give."""

from functools import cached_property, lru_cache
from typing import Any

from envhub.envs.mobile.layout import HEIGHT, WIDTH, ScreenLayout
from envhub.gui.screen import Bounds, Screen, ViewNode

_CLASSES = {
    kind: f"android.widget.{name}"
    for name, kinds in {
        "TextView": ("title", "heading", "text", "hero", "clock", "received", "sent", "toast"),
        "LinearLayout": ("row",),
        "Switch": ("switch", "knob"),
        "RadioButton": ("radio",),
        "EditText": ("field",),
        "Button": ("button", "fab", "app"),
        "ImageButton": ("icon",),
    }.items()
    for kind in kinds
}


@lru_cache(4096)
def to_pixels(box: Bounds, scale: float) -> Bounds:
    left, top, right, bottom = box
    return int(left * scale), int(top * scale), int(right * scale), int(bottom * scale)


class PhoneScreen(Screen):
    """Its widgets are its elements, so the tree is built only if someone asks for it.

    While a dialog is open, it is all that the screen has.
    """

    _rows: slice
    _window: Bounds
    _width: int

    def __init__(self, layout: ScreenLayout, app: str, focus: str, width: int) -> None:
        scale, known = width / WIDTH, vars(self)  # the dataclass is frozen
        known["elements"] = tuple(
            [
                _node(
                    kind, label, detail, value, bool(opens or tap), key == focus != "", box, scale
                )
                for (kind, label, detail, value, _, opens, tap, key, _), box in layout.in_sight
            ]
        )
        known["app"] = app
        known["scrolls"] = layout.last_top > 0
        known["_width"] = width
        known["_rows"] = slice(len(layout.above), len(layout.in_sight) - len(layout.below))
        known["_window"] = layout.window

    @cached_property
    def root(self) -> ViewNode:
        leaves = self.elements
        rows = self._rows
        width = self._width
        window = to_pixels(self._window, width / WIDTH)
        inner = ViewNode(
            window, "android.widget.ScrollView", children=leaves[rows], scrollable=self.scrolls
        )
        children = (*leaves[: rows.start], inner, *leaves[rows.stop :])
        whole = 0, 0, width, width * HEIGHT // WIDTH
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
    name = _CLASSES[kind]
    if kind == "field":
        return ViewNode(bounds, name, value, label, clickable=True, focused=has_focus)
    if kind == "icon":
        return ViewNode(bounds, name, "", label, clickable=True)
    if kind in ("switch", "knob"):
        return ViewNode(bounds, name, label, clickable=True, checked=value)
    if kind == "radio":
        return ViewNode(bounds, name, label, clickable=True, selected=value)
    text = f"{label}, {detail}" if detail else f"You: {label}" if kind == "sent" else label
    return ViewNode(bounds, name, text, "", (), takes_taps)
