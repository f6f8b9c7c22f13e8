"""The pages that create, edit and delete records, which four apps share."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from envhub.envs.mobile.apps.app import Route
from envhub.envs.mobile.content.data import Difference
from envhub.envs.mobile.content.tables import Record
from envhub.envs.mobile.state import AppPage, Phone
from envhub.envs.mobile.widgets import View, Widget, button, check, choice, dialog, field, icon

DAYS = ()
"""In the place of a choice's options: the days of the calendar."""

_TIME = re.compile(r"(\d{1,2})(?:[:.]?(\d\d))? ?(am|pm)?", re.ASCII)


class Editor(NamedTuple):
    """A kind of record.

    Attributes:
        fields: Each with its default, or with its options, of which the first is the default.
            The first field must be filled in, and so must one named `Time`.
    """

    table: str
    noun: str
    fields: tuple[tuple[str, str | bool | tuple[str, ...]], ...]

    def __repr__(self) -> str:
        return self.table  # it is in the anchor of every step in a form

    def form(self, key: str = "") -> AppPage:
        """Without a key, for a new record."""
        return AppPage(_form, (self, key))

    def deletion(self, key: str) -> AppPage:
        return AppPage(_deletion, (self, key))

    def new_button(self) -> Widget:
        return icon("plus", f"New {self.noun}", opens=self.form())

    def actions(self, key: str) -> tuple[Widget, Widget]:
        edit = icon("pencil", "Edit", opens=self.form(key))
        return edit, icon("bin", "Delete", opens=self.deletion(key))

    def route(self, difference: Difference, first: AppPage, *to_record: AppPage) -> Route:
        """`to_record` leads from the app's `first` page to one with the record's `actions`."""
        _, key, old, new = difference
        if not old:
            return Route((first, self.form()), "Save", new)
        if not new:
            return Route((first, *to_record, self.deletion(key)), "Delete")
        return Route(
            (first, *(p for p in to_record if p != self.form(key)), self.form(key)), "Save", new
        )


def read_time(text: str) -> str | None:
    """As HH:MM."""
    if not (found := _TIME.fullmatch(text.strip().lower())):
        return None
    hour = int(found[1])
    minute = int(found[2] or 0)
    if found[3] and hour > 12:
        return None
    hour = hour % 12 + 12 * (found[3] == "pm") if found[3] else hour
    return f"{hour:02}:{minute:02}" if hour < 24 and minute < 60 else None


def _form(phone: Phone, editor: Editor, key: str) -> View:
    saved: Record = phone.data[editor.table].get(key, {})
    rows = []
    for name, default in editor.fields:
        if isinstance(default, tuple):
            options = default or phone.data.content.days
            rows.append(choice(phone, name, options, saved.get(name, options[0])))
        elif isinstance(default, bool):
            rows.append(check(phone, name, saved.get(name, default)))
        else:
            rows.append(field(phone, name, saved.get(name, default)))
    save = button("Save", lambda p: _save(p, editor, key, {row.key: row.value for row in rows}))
    title = f"{'Edit' if key else 'New'} {editor.noun}"
    return View(title, rows, editor.actions(key)[1:] if key else (), footer=save)


def _save(phone: Phone, editor: Editor, key: str, values: Mapping[str, Any]) -> Phone:
    record = {name: v.strip() if isinstance(v, str) else v for name, v in values.items()}
    if "Time" in record:
        record["Time"] = read_time(record["Time"])
        if not record["Time"]:
            return phone.say("Enter a time such as 07:30")
    if not record[required := editor.fields[0][0]]:
        return phone.say(f"Enter a {required.lower()}")
    data = phone.data
    table = editor.table
    return phone.back().with_data(
        data.put(table, key, record) if key else data.add(table, record), "Saved"
    )


def _deletion(_: Phone, editor: Editor, key: str) -> View:
    def delete(phone: Phone) -> Phone:
        first_page = phone.back(len(phone.stack) - 2)
        return first_page.with_data(phone.data.remove(editor.table, key), "Deleted")

    warning = Widget("text", "This cannot be undone.")
    return dialog(f"Delete this {editor.noun}?", [warning], button("Delete", delete))
