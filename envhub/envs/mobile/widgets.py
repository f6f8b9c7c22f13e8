"""The widget tree that apps describe their pages with."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from envhub.envs.mobile.state import AppPage, Effect, Phone

Kind = Literal[
    "row", "switch", "radio", "field", "button", "icon", "knob", "fab", "app", "strip",
    "title", "heading", "text", "hero", "clock", "received", "sent", "toast",
]  # fmt: skip

SEARCH = "Search"
CLEAR = "Clear text"


class Widget(NamedTuple):
    """A `knob` is a switch without its label, and a `strip` shares its width among its children.

    Attributes:
        detail: A second line.
        value: What a field, a switch or a choice holds.
        icon: A name in `icons.py`, or `avatar` for the label's initial.
        opens: The page that a tap opens. Otherwise a tap has the effect `tap`.
        key: Its name in a form's draft, and for the expert. An app's data can't imitate it.
        children: Small buttons at its right end.
    """

    kind: Kind
    label: str = ""
    detail: str = ""
    value: Any = None
    icon: str = ""
    opens: AppPage | None = None
    tap: Effect | None = None
    key: str = ""
    children: "Sequence[Widget]" = ()


class View(NamedTuple):
    """A page's content. Only `rows` scroll.

    Attributes:
        actions: Icons in the title bar.
        main: The button that adds something. The phone's look decides where it goes.
        starts_at_end: Whether the last rows are those in sight at first.
    """

    title: str
    rows: Sequence[Widget]
    actions: Sequence[Widget] = ()
    main: Widget | None = None
    footer: Widget | None = None
    style: Literal["page", "dialog", "launcher"] = "page"
    starts_at_end: bool = False


def button(label: str, tap: Effect | None = None, opens: AppPage | None = None) -> Widget:
    return Widget("button", label, "", None, "", opens, tap, label)


def icon(name: str, label: str, tap: Effect | None = None, opens: AppPage | None = None) -> Widget:
    return Widget("icon", label, "", None, name, opens, tap, label)


def strip(*children: Widget) -> Widget:
    return Widget("strip", children=children)


def field(phone: Phone, name: str, saved: str = "") -> Widget:
    _, draft, _, focus = phone.stack[-1]
    return _field(name, draft.get(name, saved), focus == name)


@lru_cache(256)
def _field(name: str, value: str, has_focus: bool) -> Widget:
    clear = (icon("close", CLEAR, lambda p: p.enter(name, "")),) if value and has_focus else ()
    return Widget(
        "field", name, value=value, tap=lambda p: p.with_frame(focus=name), key=name, children=clear
    )


def check(phone: Phone, name: str, saved: bool) -> Widget:
    """A switch of a form."""
    value = phone.frame.draft.get(name, saved)
    return Widget("switch", name, value=value, tap=lambda p: p.enter(name, not value), key=name)


def choice(phone: Phone, name: str, options: tuple[str, ...], saved: str) -> Widget:
    """A row of a form, which opens a dialog."""
    value = phone.frame.draft.get(name, saved)
    picker = AppPage(_picker, (name, options, value))
    return Widget("row", name, value, value, opens=picker, key=name)


def radio(option: str, current: str, tap: Effect) -> Widget:
    return Widget("radio", option, value=option == current, tap=tap, key=option)


def dialog(title: str, rows: Sequence[Widget], *buttons: Widget) -> View:
    return View(title, rows, footer=strip(button("Cancel", Phone.back), *buttons), style="dialog")


def searched(phone: Phone, rows: Sequence[Widget]) -> list[Widget]:
    """A search field, and the rows that hold what is typed in it."""
    if wanted := phone.frame.draft.get(SEARCH, "").strip().casefold():
        rows = [row for row in rows if wanted in f"{row.label} {row.detail}".casefold()]
    return [field(phone, SEARCH), *(rows or [Widget("text", "Nothing here")])]


def _picker(_: Phone, name: str, options: tuple[str, ...], current: str) -> View:
    return _options(name, options, current)


@lru_cache(128)
def _options(name: str, options: tuple[str, ...], current: str) -> View:
    def row(option: str) -> Widget:
        return radio(option, current, lambda p: p.back().enter(name, option))

    return dialog(name, [*map(row, options)])
