"""Where each widget goes. Pixels, hit-testing, the text view and the XML all come from this.

Lengths are in dp. No font is measured, so the layout is the same with every font and with none.
"""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from envhub.envs.mobile.state import Phone, View, Widget
from envhub.envs.mobile.widgets import icon
from envhub.gui.screen import Bounds

WIDTH = 360
HEIGHT = 800
STATUS_BAR = 28
TITLE_BAR = 56
FOOTER = 72
BOTTOM = 780
LINE = 21

_SIDE = 52
_LEAST_IN_SIGHT = 28
_HEIGHTS = {"heading": 36, "hero": 148, "clock": 290, "radio": 48, "field": 68, "button": 60}
_HEIGHTS |= {"app": 108}
_LINE_UNITS = {"text": 76, "received": 58, "sent": 58}
_MAX_LINES = 16
_BACK = icon("back", "Back", Phone.back)

Placed = tuple[Widget, Bounds]


class ScreenLayout(NamedTuple):
    """The widgets in sight.

    Attributes:
        panel: The area that the page or the dialog covers.
        window: The area in which `rows` scroll. The last row may reach below it.
        top: The number of the first row in sight. It can be at most `last_top`.
        heights: The height of each of the view's rows.
        in_sight: What can be tapped or read: `above`, `rows` cut to the window, and `below`.
    """

    view: View
    panel: Bounds
    window: Bounds
    above: list[Placed]
    rows: list[Placed]
    below: list[Placed]
    top: int
    last_top: int
    heights: list[int]
    in_sight: list[Placed]

    def at(self, x: float, y: float) -> Widget | None:
        for widget, (left, top, right, bottom) in self.in_sight:
            if top <= y < bottom and left <= x < right:
                return widget
        return None

    def scrolled(self, distance: float) -> int:
        """The first row after a move of about this far, which stops at the edge of a row."""
        top = self.top
        step = 1 if distance > 0 else -1
        remaining = abs(distance)
        while remaining > 0 and 0 <= top + step <= self.last_top:
            remaining -= self.heights[min(top, top + step)]
            top += step
        return top


def lay_out(phone: Phone) -> ScreenLayout:
    """Place the widgets of the page in front."""
    view = phone.view()
    row_height = phone.appearance.row_height
    heights = [row_height if row.kind == "row" else _height(row, row_height) for row in view.rows]
    footer = view.footer
    actions = view.actions
    if view.main and phone.appearance.has_bottom_bar:
        footer = Widget("fab", *view.main[1:])
    elif view.main:
        actions = (*actions, view.main)
    panel = (0, STATUS_BAR, WIDTH, BOTTOM)
    if view.style == "dialog":
        half = (min(sum(heights), 400) + TITLE_BAR + FOOTER) // 2 + 1
        panel = (28, HEIGHT // 2 - half, WIDTH - 28, HEIGHT // 2 + half)
    left, top, right, bottom = panel

    above: list[Placed] = []
    below: list[Placed] = []
    start = top
    end = bottom - FOOTER if footer else bottom
    if view.style != "launcher":
        start = top + TITLE_BAR
        indent = _SIDE if view.style == "page" and len(phone.stack) > 2 else 0
        if indent:
            above.append((_BACK, (0, top, indent, start)))
        title = Widget("title", view.title, children=actions)
        _place(title, left + indent, top, right, start, above)
    if footer:
        _place(footer, right - 170 if footer.kind == "fab" else left, end, right, bottom, below)
    if phone.toast:
        below.append((Widget("toast", phone.toast), (40, 650, WIDTH - 40, 694)))

    last_top = 0
    beyond = sum(heights) - (end - start)
    while beyond > 0:
        beyond -= heights[last_top]
        last_top += 1
    first = phone.stack[-1].top
    if first is None:
        first = last_top if view.starts_at_end else 0
    first = min(first, last_top)
    rows: list[Placed] = []
    y = start
    for row, height in zip(view.rows[first:], heights[first:], strict=True):
        if y >= end:
            break
        if row.children:
            _place(row, left, y, right, y + height, rows)
        else:
            rows.append((row, (left, y, right, y + height)))
        y += height
    cut = rows
    if y > end:
        cut = [
            (widget, box if box[3] <= end else (*box[:3], end))
            for widget, box in rows
            if box[1] + _LEAST_IN_SIGHT <= end
        ]
    window = (left, start, right, end)
    in_sight = above + cut + below
    return ScreenLayout(view, panel, window, above, rows, below, first, last_top, heights, in_sight)


@lru_cache(512)
def lines_of(text: str, kind: str) -> Sequence[str]:
    """A text's lines, wrapped by an estimate of each character's width."""
    limit = _LINE_UNITS[kind]
    text = " ".join(text.split())
    if 4 * len(text) <= limit:
        return [text]
    lines = []
    line = ""
    used = 0
    for character in text:
        line += character
        used += _units(character)
        if used > limit:
            head, space, tail = line.rpartition(" ")
            lines.append(head if space else line[:-1])
            line = tail if space else line[-1]
            used = sum(map(_units, line))
    return [*lines, line][:_MAX_LINES]


@lru_cache(512)
def _units(character: str) -> int:
    if character.isascii():
        return 3 if character.isupper() or character in "mw@" else 2
    return 4 if unicodedata.east_asian_width(character) in "WF" else 2


def _height(widget: Widget, default: int) -> int:
    if (kind := widget.kind) in _LINE_UNITS:
        return LINE * len(lines_of(widget.label, kind)) + 28
    return _HEIGHTS.get(widget.children[0].kind if kind == "strip" else kind, default)


def _place(widget: Widget, left: int, top: int, right: int, bottom: int, out: list[Placed]) -> None:
    """Add a widget to `out`. Its box excludes its children, so that its center is on none."""
    if not (children := widget.children):
        out.append((widget, (left, top, right, bottom)))
        return
    if widget.kind == "strip":
        x = left + 8
        each = (right - left - 16) // len(children)
    else:
        x = right - 8 - _SIDE * len(children)
        each = _SIDE
        out.append((widget, (left, top, x, bottom)))
    for child in children:
        if child.label:  # a child with no label only takes up room
            out.append((child, (x, top, x + each, bottom)))
        x += each
