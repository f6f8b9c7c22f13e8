"""Notes."""

from envhub.envs.mobile.apps.app import App, Route
from envhub.envs.mobile.apps.editor import Editor
from envhub.envs.mobile.content.data import Data, Difference
from envhub.envs.mobile.state import AppPage, Phone
from envhub.envs.mobile.widgets import View, Widget

_EDITOR = Editor("notes", "note", (("Title", ""), ("Text", ""), ("Pinned", False)))


def _main(phone: Phone) -> View:
    notes = sorted(phone.data["notes"].items(), key=lambda e: (not e[1]["Pinned"], e[1]["Title"]))
    rows = [
        Widget(
            "row", note["Title"], "Pinned" * note["Pinned"], None, "notes", AppPage(_note, (key,))
        )
        for key, note in notes
    ]
    return View("Notes", rows, main=_EDITOR.new_button())


def _note(phone: Phone, key: str) -> View:
    note = phone.data["notes"][key]

    def flip(p: Phone) -> Phone:
        return p.with_data(p.data.put("notes", key, {"Pinned": not note["Pinned"]}))

    pin = Widget("switch", "Pinned", value=note["Pinned"], icon="pin", tap=flip, key="Pinned")
    text = [Widget("text", note["Text"])] * bool(note["Text"])
    return View(note["Title"], [*text, pin], _EDITOR.actions(key))


def pages_to(key: str) -> tuple[AppPage, AppPage]:
    return _MAIN, AppPage(_note, (key,))


def _route(difference: Difference, data: Data, goal: Data) -> Route:
    if difference.fields == ["Pinned"]:
        return Route(pages_to(difference.key), "Pinned")
    return _EDITOR.route(difference, *pages_to(difference.key))


_MAIN = AppPage(_main)
APP = App("Notes", _MAIN, ("notes",), _route)
