"""Calendar: an agenda of the coming days."""

from envhub.envs.mobile.apps.editor import DAYS, Editor
from envhub.envs.mobile.content.words import REMINDERS
from envhub.envs.mobile.state import AppPage, Phone, View, Widget

_DETAILS = {"Day": "calendar", "Time": "clock", "Place": "pin", "Reminder": "bell"}
_EDITOR = Editor(
    "events",
    "event",
    (("Title", ""), ("Day", DAYS), ("Time", ""), ("Place", ""), ("Reminder", REMINDERS)),
)


def _main(phone: Phone) -> View:
    days = phone.data.content.days
    rows = []
    day = ""
    events = phone.data["events"].items()
    for key, event in sorted(events, key=lambda e: (days.index(e[1]["Day"]), e[1]["Time"])):
        if event["Day"] != day:
            day = event["Day"]
            rows.append(Widget("heading", f"Today, {day}" if day == days[0] else day))
        page = AppPage(_event, (key,))
        rows.append(Widget("row", event["Title"], event["Time"], "calendar", page, key=key))
    return View("Calendar", rows, main=_EDITOR.new_button())


def _event(phone: Phone, key: str) -> View:
    event = phone.data["events"][key]
    rows = [Widget("row", n, event[n], icon=sign) for n, sign in _DETAILS.items() if event[n]]
    hero = Widget("hero", event["Title"], icon="calendar")
    return View("Event", [hero, *rows], _EDITOR.actions(key))


def pages_to(key: str) -> tuple[AppPage, AppPage]:
    return _MAIN, AppPage(_event, (key,))


_MAIN = AppPage(_main)
APP = _EDITOR.app("Calendar", _MAIN, pages_to)
with_event = _EDITOR.with_record
