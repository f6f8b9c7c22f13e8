"""Tasks in Settings and Clock."""

from envhub.envs.mobile import words
from envhub.envs.mobile.content import time_of_day
from envhub.envs.mobile.tasks.goals import with_alarm, with_setting
from envhub.envs.mobile.tasks.task import Draw, Task, Templates

settings, clock = Templates("settings", "Settings"), Templates("clock", "Clock")

_DEEP_SWITCHES = [n for names in words.SECTIONS.values() for n in names if n not in words.CHOICES]


def _flips(d: Draw, *names: str) -> Task:
    goal, parts = d.data, []
    for name in names:
        value = not d.data["settings"][name]["value"]
        goal = with_setting(goal, name, value)
        parts.append(f"{'on' if value else 'off'} {name}")
    return Task(f"Turn {' and turn '.join(parts)}.", goal)


@settings()
def switch(d: Draw) -> Task:
    return _flips(d, d.one(*words.MAIN_SWITCHES))


@settings()
def two_switches(d: Draw) -> Task:
    return _flips(d, *d.rng.sample(words.MAIN_SWITCHES, 2))


@settings()
def section_switch(d: Draw) -> Task:
    return _flips(d, d.one(*_DEEP_SWITCHES))


@settings()
def choose(d: Draw) -> Task:
    name = d.one(*words.CHOICES)
    value = d.other(words.CHOICES[name], d.data["settings"][name]["value"])
    return Task(f"Set {name} to {value}.", with_setting(d.data, name, value))


@settings()
def rename(d: Draw) -> Task:
    name = d.other(words.DEVICE_NAMES, d.data["settings"]["Device name"]["value"])
    return Task(f'Rename this phone to "{name}".', with_setting(d.data, "Device name", name))


@settings(held_out=True)
def only_one_on(d: Draw) -> Task:
    goal, (kept, *others) = d.data, d.rng.sample(words.MAIN_SWITCHES, 3)
    d.plant("settings", others[0], {"value": True})
    for name in (kept, *others):
        goal = with_setting(goal, name, name == kept)
    return Task(f"Make sure that {kept} is on, and that {' and '.join(others)} are off.", goal)


@clock()
def switch_alarm(d: Draw) -> Task:
    key, alarm = d.record("alarms")
    goal = d.data.put("alarms", key, {"Enabled": not alarm["Enabled"]})
    return Task(f"Turn {'off' if alarm['Enabled'] else 'on'} the {alarm['Label']} alarm.", goal)


@clock()
def add_alarm(d: Draw) -> Task:
    time = time_of_day(d.rng)
    return Task(f"Add an alarm for {time}.", with_alarm(d.data, time))


@clock()
def add_repeating_alarm(d: Draw) -> Task:
    time, label = time_of_day(d.rng), d.fresh(words.ALARMS, "alarms", "Label")
    repeat = d.one(*words.REPEATS[1:])
    return Task(
        f'Add an alarm for {time} with the label "{label}", set to repeat: {repeat}.',
        with_alarm(d.data, time, label, repeat),
    )


@clock()
def move_alarm(d: Draw) -> Task:
    key, alarm = d.record("alarms")
    time = d.other([f"{hour:02}:{d.one(0, 15, 30, 45):02}" for hour in range(5, 23)], alarm["Time"])
    goal = d.data.put("alarms", key, {"Time": time})
    return Task(f"Change the time of the {alarm['Label']} alarm to {time}.", goal)


@clock()
def delete_alarm(d: Draw) -> Task:
    key, alarm = d.record("alarms")
    return Task(f"Delete the {alarm['Time']} alarm.", d.data.remove("alarms", key))


@clock(held_out=True)
def silence_all(d: Draw) -> Task:
    goal, _ = d.data, d.having("alarms", Enabled=True)
    for key in d.data["alarms"]:
        goal = goal.put("alarms", key, {"Enabled": False})
    return Task("Turn off every alarm.", goal)


@clock()
def add_city(d: Draw) -> Task:
    city = d.fresh(words.CITIES, "cities", "name")
    return Task(f"Add {city} to the world clock.", d.data.put("cities", city, {"name": city}))


@clock()
def remove_city(d: Draw) -> Task:
    city, _ = d.record("cities")
    return Task(f"Remove {city} from the world clock.", d.data.remove("cities", city))
