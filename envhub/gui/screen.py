"""A screen as a tree of nodes, and as the numbered list that a text view shows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from json.encoder import encode_basestring, encode_basestring_ascii
from typing import NamedTuple

Bounds = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels. The right and bottom edges are exclusive."""

_MAX_LABEL_CHARS = 500
_FIELDS = ("EditText", "AutoCompleteTextView")
_ELEMENT_LINE = re.compile(r"\[(\d+)\] (.*?)(?: at (-?\d{1,9}),(-?\d{1,9}))?")


class ViewNode(NamedTuple):
    """A view, with the attributes of uiautomator.

    Attributes:
        class_name: Its Android class, such as `android.widget.Button`.
        description: Its label where it shows no text, and a field's hint.
        checked: None if the view is not checkable.
    """

    bounds: Bounds
    class_name: str = "android.view.View"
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
        return self.class_name.endswith(_FIELDS)

    @property
    def takes_taps(self) -> bool:
        return self.clickable or self.long_clickable


@dataclass(frozen=True)
class Screen:
    """A screen's tree of views, with the name of the app in the foreground."""

    app: str
    root: ViewNode

    @cached_property
    def elements(self) -> tuple[ViewNode, ...]:
        """The nodes that can be tapped or read, in order. An action's `index` counts these.

        The `text` of a node that takes taps includes the labels of the plain nodes inside it.
        """
        return tuple(_elements(self.root, None))

    @cached_property
    def scrolls(self) -> bool:
        return _scrolls(self.root)

    def describe(self, centres: bool) -> str:
        """The screen as text, with a line for each element. `centres` adds their positions."""
        lines = [
            f"[{index}] {_describe(node._replace(children=()) if node.children else node)}"
            for index, node in enumerate(self.elements)
        ]
        if centres:
            points = (node.centre for node in self.elements)
            lines = [f"{line} at {x},{y}" for line, (x, y) in zip(lines, points, strict=True)]
        return "\n".join([f"Screen: {' '.join(self.app.split())}", *lines])


class ListedElement(NamedTuple):
    """An element's line in `Screen.describe`, with the description and the centre that it gives."""

    line: str
    description: str
    centre: tuple[int, int] | None


def find_element(observation: str, index: int) -> ListedElement | None:
    """The element with this index on the last screen that an observation describes, if any."""
    _, start, rest = observation.rpartition("\n[0] ")
    lines = (start + rest).split("\n")[1:] if start else []
    found = _ELEMENT_LINE.fullmatch(lines[index]) if 0 <= index < len(lines) else None
    if not found or found[1] != str(index):
        return None
    return ListedElement(found[0], found[2], (int(found[3]), int(found[4])) if found[3] else None)


def _elements(node: ViewNode, labels: list[str] | None) -> Iterator[ViewNode]:
    """The elements in `node`. Inside a node that takes taps, plain text goes to `labels`."""
    left, top, right, bottom = node.bounds
    if left >= right or top >= bottom:
        return
    if node.takes_taps or node.is_field or node.checked is not None:
        texts = [node.text]
        inner = [element for child in node.children for element in _elements(child, texts)]
        yield node._replace(text=", ".join(filter(None, texts))) if node.children else node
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
    """An element's line. Labels are quoted, so that an app's text can't pass for another line."""
    text = node.text
    hint = node.description
    if node.is_field:
        line = f"field {_quoted(hint)} = {_quoted(text)}{' focused' if node.focused else ''}"
    else:
        label = _quoted(f"{hint}, {text}" if hint and text and hint != text else text or hint)
        if node.checked is None:
            line = f"button {label}" if node.takes_taps else f"text {label}"
        else:
            line = f"switch {label} {'on' if node.checked else 'off'}"
    if node.selected:
        line += " selected"
    return line if node.enabled else f"{line} disabled"


def _quoted(label: str) -> str:
    label = label[:_MAX_LABEL_CHARS]
    is_plain = label.isprintable() or label.replace("\n", "").isprintable()
    return encode_basestring(label) if is_plain else encode_basestring_ascii(label)
