"""A layout as the tree that uiautomator would give."""

from envhub.envs.mobile.layout import HEIGHT, WIDTH, Layout, Placed
from envhub.gui import Node
from envhub.gui.screen import Bounds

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


def to_pixels(box: Bounds, scale: float) -> Bounds:
    left, top, right, bottom = box
    return int(left * scale), int(top * scale), int(right * scale), int(bottom * scale)


def tree_of(layout: Layout, focus: str, width: int) -> Node:
    """While a dialog is open, it is all that the tree has."""
    scale = width / WIDTH

    def nodes(placed: list[Placed]) -> tuple[Node, ...]:
        return tuple([_node(entry, focus, scale) for entry in placed])

    rows = Node(
        to_pixels(layout.window, scale),
        "android.widget.ScrollView",
        children=nodes(layout.in_sight()),
        scrollable=layout.last_top > 0,
    )
    children = (*nodes(layout.above), rows, *nodes(layout.below))
    whole = 0, 0, width, width * HEIGHT // WIDTH
    return Node(whole, "android.widget.FrameLayout", children=children)


def _node(placed: Placed, focus: str, scale: float) -> Node:
    (kind, label, detail, value, _, opens, tap, key, _), box = placed
    bounds, name = to_pixels(box, scale), _CLASSES[kind]
    if kind == "field":
        return Node(bounds, name, value, label, clickable=True, focused=key == focus)
    if kind == "icon":
        return Node(bounds, name, "", label, clickable=True)
    if kind in ("switch", "knob"):
        return Node(bounds, name, label, clickable=True, checked=value)
    if kind == "radio":
        return Node(bounds, name, label, clickable=True, selected=value)
    text = f"{label}, {detail}" if detail else f"You: {label}" if kind == "sent" else label
    return Node(bounds, name, text, "", (), bool(opens or tap))
