"""The phone's apps, and the launcher."""

from envhub.envs.mobile.apps import calendar, clock, contacts, mail, messages, notes, settings, shop
from envhub.envs.mobile.state import AppPage, Phone, View, Widget
from envhub.envs.mobile.widgets import strip

# Contacts comes before Messages, which can only write to a contact.
APPS = {
    module.APP.name: module.APP
    for module in (settings, contacts, messages, clock, calendar, notes, mail, shop)
}
LAUNCHER_NAME = "Home"
LAUNCHER_PACKAGE = "org.envhub.launcher"

_ICONS = [Widget("app", name, icon=name.lower(), opens=app.page) for name, app in APPS.items()]
_NAMES = {app.page: name for name, app in APPS.items()}


def _launcher(phone: Phone) -> View:
    columns = phone.appearance.columns
    icons = phone.appearance.arranged(_ICONS) + [Widget("app")] * (-len(_ICONS) % columns)
    rows = [strip(*icons[first : first + columns]) for first in range(0, len(icons), columns)]
    clock_face = Widget("clock", phone.appearance.time, phone.data.content.days[0])
    return View(LAUNCHER_NAME, [clock_face, *rows], style="launcher")


LAUNCHER = AppPage(_launcher)


def app_in_front(phone: Phone) -> str:
    return _NAMES[phone.stack[1].page] if len(phone.stack) > 1 else LAUNCHER_NAME
