"""The buttons, fields and dialogs from which the apps build their pages."""

from collections.abc import Sequence
from functools import lru_cache

from envhub.envs.mobile.state import AppPage, Effect, Phone, View, Widget

SEARCH = "Search"
CLEAR = "Clear text"


def button(label: str, tap: Effect | None = None, opens: AppPage | None = None) -> Widget:
    return Widget("button", label, opens=opens, tap=tap, key=label)


def icon(name: str, label: str, tap: Effect | None = None, opens: AppPage | None = None) -> Widget:
    return Widget("icon", label, "", name, opens, None, tap, label)


def strip(*children: Widget) -> Widget:
    return Widget("strip", children=children)


def switch(label: str, value: bool, tap: Effect, icon: str = "") -> Widget:
    return Widget("switch", label, icon=icon, value=value, tap=tap, key=label)


def toggle(table: str, key: str, name: str) -> Effect:
    """The effect that flips the field `name` of a record."""
    return lambda p: p.with_data(p.data.put(table, key, **{name: not p.data[table][key][name]}))


def field(phone: Phone, name: str, saved: str = "") -> Widget:
    """A text field of a form. It shows `saved` until it is edited."""
    _, draft, _, focus = phone.stack[-1]
    return _field(name, draft.get(name, saved), focus == name)


@lru_cache(256)
def _field(name: str, value: str, has_focus: bool) -> Widget:
    clear = (icon("close", CLEAR, lambda p: p.enter(name, "")),) if value and has_focus else ()
    return Widget(
        "field", name, value=value, tap=lambda p: p.with_frame(focus=name), key=name, children=clear
    )


def choice(phone: Phone, name: str, options: tuple[str, ...], saved: str) -> Widget:
    """A row of a form, which opens a dialog with its options."""
    value = phone.frame.draft.get(name, saved)
    picker = AppPage(_picker, (name, options, value))
    return Widget("row", name, value, opens=picker, value=value, key=name)


def dialog(title: str, rows: Sequence[Widget], *buttons: Widget) -> View:
    return View(title, rows, footer=strip(button("Cancel", Phone.back), *buttons), style="dialog")


def radio(option: str, current: str, tap: Effect) -> Widget:
    return Widget("radio", option, value=option == current, tap=tap, key=option)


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

    return dialog(name, [row(option) for option in options])
