"""Notes: titled texts, with the pinned ones first."""

from envhub.envs.mobile.apps.editor import Editor
from envhub.envs.mobile.state import AppPage, Phone, View, Widget
from envhub.envs.mobile.widgets import switch, toggle

_EDITOR = Editor("notes", "note", (("Title", ""), ("Text", ""), ("Pinned", False)))


def _main(phone: Phone) -> View:
    notes = sorted(phone.data["notes"].items(), key=lambda e: (not e[1]["Pinned"], e[1]["Title"]))
    rows = []
    for key, note in notes:
        detail = "Pinned" if note["Pinned"] else ""
        rows.append(Widget("row", note["Title"], detail, "notes", AppPage(_note, (key,))))
    return View("Notes", rows, main=_EDITOR.new_button())


def _note(phone: Phone, key: str) -> View:
    note = phone.data["notes"][key]
    pin = switch("Pinned", note["Pinned"], toggle("notes", key, "Pinned"), "pin")
    rows = [Widget("text", note["Text"]), pin] if note["Text"] else [pin]
    return View(note["Title"], rows, _EDITOR.actions(key))


def pages_to(key: str) -> tuple[AppPage, AppPage]:
    return _MAIN, AppPage(_note, (key,))


_MAIN = AppPage(_main)
APP = _EDITOR.app("Notes", _MAIN, pages_to)
with_note = _EDITOR.with_record
