"""Clock: alarms, and the cities of a world clock."""

from envhub.envs.mobile.apps.app import App, Route
from envhub.envs.mobile.apps.editor import Editor
from envhub.envs.mobile.content.data import Data, Difference
from envhub.envs.mobile.content.tables import Record
from envhub.envs.mobile.content.words import CITIES, REPEATS
from envhub.envs.mobile.state import AppPage, Phone, View, Widget
from envhub.envs.mobile.widgets import icon, searched, toggle

_EDITOR = Editor(
    "alarms", "alarm", (("Time", ""), ("Label", ""), ("Repeat", REPEATS), ("Enabled", True))
)
_HOURS_AHEAD = dict(zip(CITIES, (0, 1, 3, 9, -5, 2, 10, -5, 5.5, 9, 1, 0), strict=True))


def _alarm(key: str, alarm: Record) -> Widget:
    flip = toggle("alarms", key, "Enabled")
    name = alarm["Label"] or alarm["Time"]
    knob = Widget("knob", name, value=alarm["Enabled"], tap=flip, key=f"knob {key}")
    detail = ", ".join(filter(None, (alarm["Label"], alarm["Repeat"])))
    return Widget("row", alarm["Time"], detail, "clock", _EDITOR.form(key), children=(knob,))


def _main(phone: Phone) -> View:
    alarms = sorted(phone.data["alarms"].items(), key=lambda item: item[1]["Time"])
    world = icon("network", "World clock", opens=_WORLD)
    return View("Alarms", [_alarm(*item) for item in alarms], (world,), _EDITOR.new_button())


def _world(phone: Phone) -> View:
    hour, minute = map(int, phone.appearance.time.split(":"))

    def row(city: str) -> Widget:
        there = divmod(int((hour + _HOURS_AHEAD[city]) * 60 + minute) % (24 * 60), 60)
        remove = icon("bin", f"Remove {city}", lambda p: p.with_data(p.data.remove("cities", city)))
        return Widget("row", city, "{:02}:{:02}".format(*there), icon="network", children=(remove,))

    add = icon("plus", "Add city", opens=_CITIES)
    return View("World clock", [row(city) for city in phone.data["cities"]], main=add)


def _cities(phone: Phone) -> View:
    def row(city: str) -> Widget:
        def add(p: Phone) -> Phone:
            return p.back().with_data(p.data.put("cities", city, name=city))

        return Widget("row", city, tap=add, key=city)

    rows = [row(city) for city in sorted(CITIES) if city not in phone.data["cities"]]
    return View("Add city", searched(phone, rows))


def _route(difference: Difference, data: Data, goal: Data) -> Route:
    table, key, old, _ = difference
    if table == "cities":
        if old:
            return Route((_MAIN, _WORLD), f"Remove {key}")
        return Route((_MAIN, _WORLD, _CITIES), key)
    if difference.fields == ["Enabled"]:
        return Route((_MAIN,), f"knob {key}")
    return _EDITOR.route(difference, (_MAIN, _EDITOR.form(key)))


_MAIN = AppPage(_main)
_WORLD = AppPage(_world)
_CITIES = AppPage(_cities)
APP = App("Clock", _MAIN, ("alarms", "cities"), _route)
with_alarm = _EDITOR.with_record
