"""A screen as a tree of nodes, and as the numbered list that a text view shows."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

Bounds = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels. The last two are outside."""

_MAX_LABEL_CHARS = 500


class Node(NamedTuple):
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
    children: "tuple[Node, ...]" = ()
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
        return self.kind.endswith(("EditText", "AutoCompleteTextView"))

    @property
    def takes_taps(self) -> bool:
        return self.clickable or self.long_clickable


@dataclass(frozen=True)
class Screen:
    """`app` is the name of what is in front."""

    app: str
    root: Node

    @cached_property
    def elements(self) -> tuple[Node, ...]:
        """What can be tapped or read, in order. An action's `index` counts these.

        What takes taps has the labels of the plain nodes in it as its own `text`.
        """
        return tuple(_elements(self.root, None))

    @cached_property
    def scrolls(self) -> bool:
        return _scrolls(self.root)

    def describe(self, places: bool) -> str:
        """A line for each element; with `places`, also its centre."""
        lines = [f"Screen: {' '.join(self.app.split())}"]
        for index, node in enumerate(self.elements):
            place = " at {},{}".format(*node.centre) if places else ""
            lines.append(f"[{index}] {_describe(node)}{place}")
        return "\n".join(lines)


def _elements(node: Node, labels: list[str] | None) -> Iterator[Node]:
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


def _scrolls(node: Node) -> bool:
    return node.scrollable or any(map(_scrolls, node.children))


def _describe(node: Node) -> str:
    """Labels are quoted, so that what an app shows can't pass for another line."""
    if node.is_field:
        line = f"field {_quoted(node.description)} = {_quoted(node.text)}"
        line += " focused" * node.focused
    else:
        label = ", ".join(dict.fromkeys(filter(None, (node.description, node.text))))
        if node.checked is None:
            line = f"{'button' if node.takes_taps else 'text'} {_quoted(label)}"
        else:
            line = f"switch {_quoted(label)} {'on' if node.checked else 'off'}"
    return line + " selected" * node.selected + " disabled" * (not node.enabled)


def _quoted(label: str) -> str:
    label = label[:_MAX_LABEL_CHARS]
    return json.dumps(label, ensure_ascii=not label.replace("\n", "").isprintable())
