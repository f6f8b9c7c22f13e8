"""Settings: switches, choices and the phone's name."""

from functools import lru_cache

from envhub.envs.mobile.apps.app import App, Route
from envhub.envs.mobile.content.data import Data, Difference
from envhub.envs.mobile.content.words import CHOICES, MAIN_SWITCHES, SECTIONS
from envhub.envs.mobile.state import AppPage, Phone, View, Widget
from envhub.envs.mobile.widgets import button, dialog, field, radio, switch, toggle

_NAME = "Device name"


def _set(phone: Phone, name: str, value: str | bool) -> Phone:
    return phone.with_data(phone.data.put("settings", name, value=value))


def _row(phone: Phone, name: str) -> Widget:
    return _showing(name, phone.data["settings"][name]["value"])


@lru_cache(256)
def _showing(name: str, value: str | bool) -> Widget:
    if isinstance(value, bool):
        return switch(name, value, toggle("settings", name, "value"))
    if name in CHOICES:
        return Widget("row", name, value, opens=AppPage(_choices, (name,)))
    return Widget("row", name, value, opens=_RENAMING if name == _NAME else None)


def _main(phone: Phone) -> View:
    switches = [_row(phone, name) for name in phone.appearance.arranged(MAIN_SWITCHES)]
    return View("Settings", [*switches, *phone.appearance.arranged(_SECTION_ROWS), _ABOUT_ROW])


def _section(phone: Phone, section: str) -> View:
    names = phone.appearance.arranged(SECTIONS[section])
    return View(section, [_row(phone, name) for name in names])


def _about(phone: Phone) -> View:
    return View("About phone", [_row(phone, name) for name in (_NAME, "Model", "Serial number")])


def _choices(phone: Phone, name: str) -> View:
    def row(option: str) -> Widget:
        current = phone.data["settings"][name]["value"]
        return radio(option, current, lambda p: _set(p.back(), name, option))

    return dialog(name, [row(option) for option in CHOICES[name]])


def _renaming(phone: Phone) -> View:
    entry = field(phone, _NAME, phone.data["settings"][_NAME]["value"])

    def rename(p: Phone) -> Phone:
        name = entry.value.strip()
        return _set(p.back(), _NAME, name) if name else p.with_toast("Enter a name")

    return dialog("Rename this phone", [entry], button("OK", rename))


def pages_to(name: str) -> tuple[AppPage, ...]:
    """The pages that lead to a setting."""
    if name in MAIN_SWITCHES:
        return (_MAIN,)
    sections = (AppPage(_section, (s,)) for s, names in SECTIONS.items() if name in names)
    return _MAIN, next(sections, _ABOUT)


def _route(difference: Difference, data: Data, goal: Data) -> Route:
    name = difference.key
    value = difference.new["value"]
    if name == _NAME:
        return Route((*pages_to(name), _RENAMING), "OK", {name: value})
    if name in CHOICES:
        return Route((*pages_to(name), AppPage(_choices, (name,))), value)
    return Route(pages_to(name), name)


_MAIN = AppPage(_main)
_ABOUT = AppPage(_about)
_RENAMING = AppPage(_renaming)
_SECTION_ROWS = [Widget("row", s, icon=s.lower(), opens=AppPage(_section, (s,))) for s in SECTIONS]
_ABOUT_ROW = Widget("row", "About phone", icon="info", opens=_ABOUT)
APP = App("Settings", _MAIN, ("settings",), _route)
