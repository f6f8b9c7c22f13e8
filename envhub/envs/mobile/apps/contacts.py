"""Contacts."""

from envhub.envs.mobile.apps.app import App, Route
from envhub.envs.mobile.apps.editor import Editor
from envhub.envs.mobile.content.data import Data, Difference
from envhub.envs.mobile.state import AppPage, Phone
from envhub.envs.mobile.widgets import View, Widget, searched

_DETAILS = {"Phone": "phone", "Email": "mail", "Company": "case"}
_EDITOR = Editor(
    "contacts", "contact", (("Name", ""), *((name, "") for name in _DETAILS), ("Favourite", False))
)


def _main(phone: Phone) -> View:
    rows = [
        Widget(
            "row", c["Name"], "Favourite" * c["Favourite"], None, "avatar", AppPage(_card, (key,))
        )
        for key, c in sorted(phone.data["contacts"].items(), key=lambda item: item[1]["Name"])
    ]
    return View("Contacts", searched(phone, rows), main=_EDITOR.new_button())


def _card(phone: Phone, key: str) -> View:
    contact = phone.data["contacts"][key]
    is_favourite = contact["Favourite"]

    def flip(p: Phone) -> Phone:
        return p.with_data(p.data.put("contacts", key, {"Favourite": not is_favourite}))

    rows = [
        Widget("hero", contact["Name"], icon="avatar"),
        *(Widget("row", n, contact[n], icon=sign) for n, sign in _DETAILS.items() if contact[n]),
        Widget("switch", "Favourite", value=is_favourite, icon="star", tap=flip, key="Favourite"),
    ]
    return View("Contact", rows, _EDITOR.actions(key))


def pages_to(key: str) -> tuple[AppPage, AppPage]:
    return _MAIN, AppPage(_card, (key,))


def _route(difference: Difference, data: Data, goal: Data) -> Route:
    if difference.fields == ["Favourite"]:
        return Route(pages_to(difference.key), "Favourite")
    return _EDITOR.route(difference, *pages_to(difference.key))


_MAIN = AppPage(_main)
APP = App("Contacts", _MAIN, ("contacts",), _route)
