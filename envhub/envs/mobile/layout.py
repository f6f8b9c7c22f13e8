"""Where each widget goes. Pixels, hit-testing, the text view and the XML all come from this.

Lengths are in dp. No font is measured, so the layout is the same with every font and with none.
"""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from envhub.envs.mobile.state import Phone
from envhub.envs.mobile.widgets import View, Widget, icon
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
        panel: What the page or the dialog covers.
        window: What `rows` scroll in. The last of them may reach below it.
        top: The first row in sight, and `last_top` the greatest that it can be.
        heights: Of all the view's rows.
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
        left = abs(distance)
        while left > 0 and 0 <= (following := top + (1 if distance > 0 else -1)) <= self.last_top:
            left -= self.heights[min(top, following)]
            top = following
        return top


def lay_out(phone: Phone) -> ScreenLayout:
    view = phone.view()
    look = phone.look
    usual = look.row_height
    heights = [usual if row.kind == "row" else _height(row, usual) for row in view.rows]
    footer = view.footer
    actions = view.actions
    if view.main and look.has_bottom_bar:
        footer = Widget("fab", *view.main[1:])
    elif view.main:
        actions = (*actions, view.main)
    left = 0
    top = STATUS_BAR
    right = WIDTH
    bottom = BOTTOM
    if view.style == "dialog":
        half = (min(sum(heights), 400) + TITLE_BAR + FOOTER) // 2 + 1
        left = 28
        top = HEIGHT // 2 - half
        right = WIDTH - 28
        bottom = HEIGHT // 2 + half
    above: list[Placed] = []
    below: list[Placed] = []
    start = top
    end = bottom - FOOTER * bool(footer)
    if view.style != "launcher":
        start = top + TITLE_BAR
        indent = _SIDE * (view.style == "page" and len(phone.stack) > 2)
        if indent:
            above.append((_BACK, (0, top, indent, start)))
        _place(
            Widget("title", view.title, children=actions), left + indent, top, right, start, above
        )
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
    first = last_top * view.starts_at_end if first is None else min(first, last_top)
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
    panel = (left, top, right, bottom)
    window = (left, start, right, end)
    in_sight = above + cut + below
    return ScreenLayout(view, panel, window, above, rows, below, first, last_top, heights, in_sight)


@lru_cache(512)
def lines_of(text: str, kind: str) -> Sequence[str]:
    """Wrapped by an estimate of each character's width."""
    limit = _LINE_UNITS[kind]
    lines = []
    line = ""
    used = 0
    if 4 * len(text := " ".join(text.split())) <= limit:
        return [text]
    for character in text:
        line = line + character
        used = used + _units(character)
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


def _height(widget: Widget, usual: int) -> int:
    if (kind := widget.kind) in _LINE_UNITS:
        return LINE * len(lines_of(widget.label, kind)) + 28
    return _HEIGHTS.get(widget.children[0].kind if kind == "strip" else kind, usual)


def _place(widget: Widget, left: int, top: int, right: int, bottom: int, out: list[Placed]) -> None:
    """A widget's box leaves out its children, so that no centre lies on another widget."""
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
        if child.label:  # one without only holds a place
            out.append((child, (x, top, x + each, bottom)))
        x += each
