"""Calendar: an agenda of the coming days."""

from envhub.envs.mobile.apps.app import App, Route
from envhub.envs.mobile.apps.editor import DAYS, Editor
from envhub.envs.mobile.content.data import Data, Difference
from envhub.envs.mobile.content.words import REMINDERS
from envhub.envs.mobile.state import AppPage, Phone
from envhub.envs.mobile.widgets import View, Widget

_DETAILS = {"Day": "calendar", "Time": "clock", "Place": "pin", "Reminder": "bell"}
_EDITOR = Editor(
    "events",
    "event",
    (("Title", ""), ("Day", DAYS), ("Time", ""), ("Place", ""), ("Reminder", REMINDERS)),
)


def _main(phone: Phone) -> View:
    days = phone.data.content.days
    rows = []
    last = ""
    events = phone.data["events"].items()
    for key, event in sorted(events, key=lambda e: (days.index(e[1]["Day"]), e[1]["Time"])):
        if event["Day"] != last:
            last = event["Day"]
            rows.append(Widget("heading", f"Today, {last}" if last == days[0] else last))
        page = AppPage(_event, (key,))
        rows.append(Widget("row", event["Title"], event["Time"], None, "calendar", page, key=key))
    return View("Calendar", rows, main=_EDITOR.new_button())


def _event(phone: Phone, key: str) -> View:
    event = phone.data["events"][key]
    rows = [Widget("row", n, event[n], icon=sign) for n, sign in _DETAILS.items() if event[n]]
    hero = Widget("hero", event["Title"], icon="calendar")
    return View("Event", [hero, *rows], _EDITOR.actions(key))


def pages_to(key: str) -> tuple[AppPage, AppPage]:
    return _MAIN, AppPage(_event, (key,))


def _route(difference: Difference, data: Data, goal: Data) -> Route:
    return _EDITOR.route(difference, *pages_to(difference.key))


_MAIN = AppPage(_main)
APP = App("Calendar", _MAIN, ("events",), _route)
