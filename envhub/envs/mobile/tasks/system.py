"""Tasks in Settings and Clock."""

from envhub.envs.mobile.content import words
from envhub.envs.mobile.content.tables import time_of_day
from envhub.envs.mobile.tasks.goals import with_alarm, with_setting
from envhub.envs.mobile.tasks.task import PhoneTask, TaskDraw, Templates

settings = Templates("settings", "Settings")
clock = Templates("clock", "Clock")

_DEEP_SWITCHES = [n for names in words.SECTIONS.values() for n in names if n not in words.CHOICES]


def _flips(d: TaskDraw, *names: str) -> PhoneTask:
    goal = d.data
    parts = []
    for name in names:
        value = not d.data["settings"][name]["value"]
        goal = with_setting(goal, name, value)
        parts.append(f"{'on' if value else 'off'} {name}")
    return PhoneTask(f"Turn {' and turn '.join(parts)}.", goal)


@settings()
def switch(d: TaskDraw) -> PhoneTask:
    return _flips(d, d.one(*words.MAIN_SWITCHES))


@settings()
def two_switches(d: TaskDraw) -> PhoneTask:
    return _flips(d, *d.rng.sample(words.MAIN_SWITCHES, 2))


@settings()
def section_switch(d: TaskDraw) -> PhoneTask:
    return _flips(d, d.one(*_DEEP_SWITCHES))


@settings()
def choose(d: TaskDraw) -> PhoneTask:
    name = d.one(*words.CHOICES)
    value = d.other(words.CHOICES[name], d.data["settings"][name]["value"])
    return PhoneTask(f"Set {name} to {value}.", with_setting(d.data, name, value))


@settings()
def rename(d: TaskDraw) -> PhoneTask:
    name = d.other(words.DEVICE_NAMES, d.data["settings"]["Device name"]["value"])
    return PhoneTask(f'Rename this phone to "{name}".', with_setting(d.data, "Device name", name))


@settings(held_out=True)
def only_one_on(d: TaskDraw) -> PhoneTask:
    goal = d.data
    (kept, *others) = d.rng.sample(words.MAIN_SWITCHES, 3)
    d.plant("settings", others[0], {"value": True})
    for name in (kept, *others):
        goal = with_setting(goal, name, name == kept)
    return PhoneTask(f"Make sure that {kept} is on, and that {' and '.join(others)} are off.", goal)


@clock()
def switch_alarm(d: TaskDraw) -> PhoneTask:
    key, alarm = d.record("alarms")
    goal = d.data.put("alarms", key, {"Enabled": not alarm["Enabled"]})
    return PhoneTask(
        f"Turn {'off' if alarm['Enabled'] else 'on'} the {alarm['Label']} alarm.", goal
    )


@clock()
def add_alarm(d: TaskDraw) -> PhoneTask:
    time = time_of_day(d.rng)
    return PhoneTask(f"Add an alarm for {time}.", with_alarm(d.data, time))


@clock()
def add_repeating_alarm(d: TaskDraw) -> PhoneTask:
    time = time_of_day(d.rng)
    label = d.fresh(words.ALARMS, "alarms", "Label")
    repeat = d.one(*words.REPEATS[1:])
    return PhoneTask(
        f'Add an alarm for {time} with the label "{label}", set to repeat: {repeat}.',
        with_alarm(d.data, time, label, repeat),
    )


@clock()
def move_alarm(d: TaskDraw) -> PhoneTask:
    key, alarm = d.record("alarms")
    time = d.other([f"{hour:02}:{d.one(0, 15, 30, 45):02}" for hour in range(5, 23)], alarm["Time"])
    goal = d.data.put("alarms", key, {"Time": time})
    return PhoneTask(f"Change the time of the {alarm['Label']} alarm to {time}.", goal)


@clock()
def delete_alarm(d: TaskDraw) -> PhoneTask:
    key, alarm = d.record("alarms")
    return PhoneTask(f"Delete the {alarm['Time']} alarm.", d.data.remove("alarms", key))


@clock(held_out=True)
def silence_all(d: TaskDraw) -> PhoneTask:
    goal = d.data
    _ = d.having("alarms", Enabled=True)
    for key in d.data["alarms"]:
        goal = goal.put("alarms", key, {"Enabled": False})
    return PhoneTask("Turn off every alarm.", goal)


@clock()
def add_city(d: TaskDraw) -> PhoneTask:
    city = d.fresh(words.CITIES, "cities", "name")
    return PhoneTask(f"Add {city} to the world clock.", d.data.put("cities", city, {"name": city}))


@clock()
def remove_city(d: TaskDraw) -> PhoneTask:
    city, _ = d.record("cities")
    return PhoneTask(f"Remove {city} from the world clock.", d.data.remove("cities", city))
