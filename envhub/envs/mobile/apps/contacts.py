"""Contacts: a list of people that can be searched."""

from envhub.envs.mobile.apps.editor import Editor
from envhub.envs.mobile.state import AppPage, Phone, View, Widget
from envhub.envs.mobile.widgets import searched, switch, toggle

_DETAILS = {"Phone": "phone", "Email": "mail", "Company": "case"}
_EDITOR = Editor(
    "contacts", "contact", (("Name", ""), *((name, "") for name in _DETAILS), ("Favourite", False))
)


def _main(phone: Phone) -> View:
    rows = []
    for key, contact in sorted(phone.data["contacts"].items(), key=lambda item: item[1]["Name"]):
        detail = "Favourite" if contact["Favourite"] else ""
        rows.append(Widget("row", contact["Name"], detail, "avatar", AppPage(_card, (key,))))
    return View("Contacts", searched(phone, rows), main=_EDITOR.new_button())


def _card(phone: Phone, key: str) -> View:
    contact = phone.data["contacts"][key]
    hero = Widget("hero", contact["Name"], icon="avatar")
    rows = [Widget("row", n, contact[n], icon=sign) for n, sign in _DETAILS.items() if contact[n]]
    star = switch("Favourite", contact["Favourite"], toggle("contacts", key, "Favourite"), "star")
    return View("Contact", [hero, *rows, star], _EDITOR.actions(key))


def pages_to(key: str) -> tuple[AppPage, AppPage]:
    return _MAIN, AppPage(_card, (key,))


_MAIN = AppPage(_main)
APP = _EDITOR.app("Contacts", _MAIN, pages_to)
with_contact = _EDITOR.with_record
