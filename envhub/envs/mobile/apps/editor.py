"""The pages that create, edit and delete records, which four apps share."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from envhub.envs.mobile.apps.app import App, Route
from envhub.envs.mobile.content.data import Data, Difference
from envhub.envs.mobile.state import AppPage, Phone, View, Widget
from envhub.envs.mobile.widgets import button, choice, dialog, field, icon, switch

DAYS = ()
"""Stands for the calendar's days, as the options of a field."""

_TIME = re.compile(r"(\d{1,2})(?:[:.]?(\d\d))? ?(am|pm)?", re.ASCII)


class Editor(NamedTuple):
    """The form for one type of record.

    Attributes:
        fields: Each name, with its default or its options. The first option is the default.
            The first field must be filled in, and so must one named `Time`.
    """

    table: str
    noun: str
    fields: tuple[tuple[str, str | bool | tuple[str, ...]], ...]

    def __repr__(self) -> str:
        return self.table  # it is in the anchor of every step in a form

    def form(self, key: str = "") -> AppPage:
        """The page that edits a record, or creates one if `key` is empty."""
        return AppPage(_form, (self, key))

    def new_button(self) -> Widget:
        return icon("plus", f"New {self.noun}", opens=self.form())

    def actions(self, key: str) -> tuple[Widget, Widget]:
        """The Edit and Delete icons of a record's page."""
        edit = icon("pencil", "Edit", opens=self.form(key))
        return edit, icon("bin", "Delete", opens=AppPage(_deletion, (self, key)))

    def with_record(self, data: Data, *values: str) -> Data:
        """`data` with a new record. `values` fill the first fields, and the rest have defaults."""
        rest = [d[0] if isinstance(d, tuple) else d for _, d in self.fields[len(values) :]]
        names = [name for name, _ in self.fields]
        return data.add(self.table, dict(zip(names, (*values, *rest), strict=True)))

    def route(self, difference: Difference, pages: tuple[AppPage, ...]) -> Route:
        """The route that corrects a record. `pages` lead to one with the record's `actions`."""
        _, key, old, new = difference
        if not old:
            return Route((pages[0], self.form()), "Save", new)
        if not new:
            return Route((*pages, AppPage(_deletion, (self, key))), "Delete")
        name, *others = difference.fields
        if isinstance(new[name], bool) and not others:  # the record's page has a switch for it
            return Route(pages, name)
        return Route(pages if self.form(key) in pages else (*pages, self.form(key)), "Save", new)

    def app(self, name: str, page: AppPage, pages_to: Callable[[str], tuple[AppPage, ...]]) -> App:
        """An app that holds only these records. `pages_to` gives the way to a record's page."""
        return App(name, page, (self.table,), lambda d, *_: self.route(d, pages_to(d.key)))


def read_time(text: str) -> str | None:
    """A typed time as HH:MM, or None if it is not a time."""
    if not (match := _TIME.fullmatch(text.strip().lower())):
        return None
    hour = int(match[1])
    minute = int(match[2] or 0)
    if half := match[3]:
        if hour > 12:
            return None
        hour = hour % 12 + (12 if half == "pm" else 0)
    return f"{hour:02}:{minute:02}" if hour < 24 and minute < 60 else None


def _form(phone: Phone, editor: Editor, key: str) -> View:
    saved = phone.data[editor.table].get(key, {})
    rows = []
    for name, default in editor.fields:
        if isinstance(default, tuple):
            options = default or phone.data.content.days
            rows.append(choice(phone, name, options, saved.get(name, options[0])))
        elif isinstance(default, bool):
            rows.append(_checkbox(name, phone.frame.draft.get(name, saved.get(name, default))))
        else:
            rows.append(field(phone, name, saved.get(name, default)))
    save = button("Save", lambda p: _save(p, editor, key, {row.key: row.value for row in rows}))
    title = f"{'Edit' if key else 'New'} {editor.noun}"
    return View(title, rows, editor.actions(key)[1:] if key else (), footer=save)


def _checkbox(name: str, value: bool) -> Widget:
    return switch(name, value, lambda p: p.enter(name, not value))


def _save(phone: Phone, editor: Editor, key: str, values: Mapping[str, Any]) -> Phone:
    record = {name: v.strip() if isinstance(v, str) else v for name, v in values.items()}
    if "Time" in record:
        record["Time"] = read_time(record["Time"])
        if not record["Time"]:
            return phone.with_toast("Enter a time such as 07:30")
    required, _ = editor.fields[0]
    if not record[required]:
        return phone.with_toast(f"Enter a {required.lower()}")
    table = editor.table
    data = phone.data.put(table, key, **record) if key else phone.data.add(table, record)
    return phone.back().with_data(data, "Saved")


def _deletion(_: Phone, editor: Editor, key: str) -> View:
    def delete(phone: Phone) -> Phone:
        first_page = phone.back(len(phone.stack) - 2)
        return first_page.with_data(phone.data.remove(editor.table, key), "Deleted")

    warning = Widget("text", "This cannot be undone.")
    return dialog(f"Delete this {editor.noun}?", [warning], button("Delete", delete))
