"""A screen as a tree of nodes, and as the numbered list that a text view shows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from json.encoder import encode_basestring, encode_basestring_ascii
from typing import NamedTuple

Bounds = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels. The last two are outside."""

_MAX_LABEL_CHARS = 500
_FIELDS = ("EditText", "AutoCompleteTextView")


class ViewNode(NamedTuple):
    """A view, with the attributes of uiautomator.

    Attributes:
        kind: Its Android class, such as `android.widget.Button`.
        description: Its label where it shows no text, and a field's hint.
        checked: None where it can't be checked.
    """

    bounds: Bounds
    kind: str = "android.view.View"
    text: str = ""
    description: str = ""
    children: "tuple[ViewNode, ...]" = ()
    clickable: bool = False
    long_clickable: bool = False
    scrollable: bool = False
    checked: bool | None = None
    focused: bool = False
    selected: bool = False
    enabled: bool = True
    password: bool = False
    resource_id: str = ""

    @property
    def centre(self) -> tuple[int, int]:
        left, top, right, bottom = self.bounds
        return (left + right) // 2, (top + bottom) // 2

    @property
    def is_field(self) -> bool:
        return self.kind.endswith(_FIELDS)

    @property
    def takes_taps(self) -> bool:
        return self.clickable or self.long_clickable


@dataclass(frozen=True)
class Screen:
    """`app` is the name of what is in front."""

    app: str
    root: ViewNode

    @cached_property
    def elements(self) -> tuple[ViewNode, ...]:
        """What can be tapped or read, in order. An action's `index` counts these.

        What takes taps has the labels of the plain nodes in it as its own `text`.
        """
        return tuple(_elements(self.root, None))

    @cached_property
    def scrolls(self) -> bool:
        return _scrolls(self.root)

    def describe(self, places: bool) -> str:
        """A line for each element; with `places`, also its centre."""
        lines = [
            f"[{index}] {_describe(node._replace(children=()) if node.children else node)}"
            for index, node in enumerate(self.elements)
        ]
        if places:
            centres = (node.centre for node in self.elements)
            lines = [f"{line} at {x},{y}" for line, (x, y) in zip(lines, centres, strict=True)]
        return "\n".join([f"Screen: {' '.join(self.app.split())}", *lines])


def _elements(node: ViewNode, labels: list[str] | None) -> Iterator[ViewNode]:
    """`labels` collects for the nearest node above that takes taps."""
    left, top, right, bottom = node.bounds
    if left >= right or top >= bottom:
        return
    if node.takes_taps or node.is_field or node.checked is not None:
        own = [node.text]
        inner = [found for child in node.children for found in _elements(child, own)]
        yield node._replace(text=", ".join(filter(None, own))) if node.children else node
        yield from inner
        return
    if label := node.text or node.description:
        if labels is None:
            yield node
        else:
            labels.append(label)
    for child in node.children:
        yield from _elements(child, labels)


def _scrolls(node: ViewNode) -> bool:
    return node.scrollable or any(map(_scrolls, node.children))


@lru_cache(4096)
def _describe(node: ViewNode) -> str:
    """Labels are quoted, so that what an app shows can't pass for another line."""
    _, kind, text, hint, _, clickable, held, _, checked, focused, selected, enabled, _, _ = node
    if kind.endswith(_FIELDS):
        line = f"field {_quoted(hint)} = {_quoted(text)}{' focused' if focused else ''}"
    else:
        label = _quoted(f"{hint}, {text}" if hint and text and hint != text else text or hint)
        if checked is None:
            line = f"button {label}" if clickable or held else f"text {label}"
        else:
            line = f"switch {label} {'on' if checked else 'off'}"
    if selected:
        line += " selected"
    return line if enabled else f"{line} disabled"


def _quoted(label: str) -> str:
    label = label[:_MAX_LABEL_CHARS]
    is_plain = label.isprintable() or label.replace("\n", "").isprintable()
    return encode_basestring(label) if is_plain else encode_basestring_ascii(label)
