"""Tasks in Settings and Clock."""

from envhub.envs.mobile.apps.clock import with_alarm
from envhub.envs.mobile.content import words
from envhub.envs.mobile.content.tables import time_of_day
from envhub.envs.mobile.tasks.task import PhoneTask, TaskDraw, Templates

settings = Templates("settings", "Settings")
clock = Templates("clock", "Clock")

_DEEP_SWITCHES = [n for names in words.SECTIONS.values() for n in names if n not in words.CHOICES]


def _flips(draw: TaskDraw, *names: str) -> PhoneTask:
    goal = draw.data
    parts = []
    for name in names:
        value = not draw.data["settings"][name]["value"]
        goal = goal.put("settings", name, value=value)
        parts.append(f"{'on' if value else 'off'} {name}")
    return PhoneTask(f"Turn {' and turn '.join(parts)}.", goal)


@settings()
def switch(draw: TaskDraw) -> PhoneTask:
    return _flips(draw, draw.one(*words.MAIN_SWITCHES))


@settings()
def two_switches(draw: TaskDraw) -> PhoneTask:
    return _flips(draw, *draw.rng.sample(words.MAIN_SWITCHES, 2))


@settings()
def section_switch(draw: TaskDraw) -> PhoneTask:
    return _flips(draw, draw.one(*_DEEP_SWITCHES))


@settings()
def choose(draw: TaskDraw) -> PhoneTask:
    name = draw.one(*words.CHOICES)
    value = draw.other(words.CHOICES[name], draw.data["settings"][name]["value"])
    return PhoneTask(f"Set {name} to {value}.", draw.data.put("settings", name, value=value))


@settings()
def rename(draw: TaskDraw) -> PhoneTask:
    name = draw.other(words.DEVICE_NAMES, draw.data["settings"]["Device name"]["value"])
    goal = draw.data.put("settings", "Device name", value=name)
    return PhoneTask(f'Rename this phone to "{name}".', goal)


@settings(held_out=True)
def only_one_on(draw: TaskDraw) -> PhoneTask:
    kept, *others = draw.rng.sample(words.MAIN_SWITCHES, 3)
    draw.plant("settings", others[0], value=True)
    goal = draw.data
    for name in (kept, *others):
        goal = goal.put("settings", name, value=name == kept)
    return PhoneTask(f"Make sure that {kept} is on, and that {' and '.join(others)} are off.", goal)


@clock()
def switch_alarm(draw: TaskDraw) -> PhoneTask:
    key, alarm = draw.record("alarms")
    goal = draw.data.put("alarms", key, Enabled=not alarm["Enabled"])
    verb = "Turn off" if alarm["Enabled"] else "Turn on"
    return PhoneTask(f"{verb} the {alarm['Label']} alarm.", goal)


@clock()
def add_alarm(draw: TaskDraw) -> PhoneTask:
    time = time_of_day(draw.rng)
    return PhoneTask(f"Add an alarm for {time}.", with_alarm(draw.data, time))


@clock()
def add_repeating_alarm(draw: TaskDraw) -> PhoneTask:
    time = time_of_day(draw.rng)
    label = draw.fresh(words.ALARMS, "alarms", "Label")
    repeat = draw.one(*words.REPEATS[1:])
    return PhoneTask(
        f'Add an alarm for {time} with the label "{label}", set to repeat: {repeat}.',
        with_alarm(draw.data, time, label, repeat),
    )


@clock()
def move_alarm(draw: TaskDraw) -> PhoneTask:
    key, alarm = draw.record("alarms")
    times = [f"{hour:02}:{draw.one(0, 15, 30, 45):02}" for hour in range(5, 23)]
    time = draw.other(times, alarm["Time"])
    goal = draw.data.put("alarms", key, Time=time)
    return PhoneTask(f"Change the time of the {alarm['Label']} alarm to {time}.", goal)


@clock()
def delete_alarm(draw: TaskDraw) -> PhoneTask:
    key, alarm = draw.record("alarms")
    return PhoneTask(f"Delete the {alarm['Time']} alarm.", draw.data.remove("alarms", key))


@clock(held_out=True)
def silence_all(draw: TaskDraw) -> PhoneTask:
    draw.having("alarms", Enabled=True)
    goal = draw.data
    for key in draw.data["alarms"]:
        goal = goal.put("alarms", key, Enabled=False)
    return PhoneTask("Turn off every alarm.", goal)


@clock()
def add_city(draw: TaskDraw) -> PhoneTask:
    city = draw.fresh(words.CITIES, "cities", "name")
    return PhoneTask(f"Add {city} to the world clock.", draw.data.put("cities", city, name=city))


@clock()
def remove_city(draw: TaskDraw) -> PhoneTask:
    city, _ = draw.record("cities")
    return PhoneTask(f"Remove {city} from the world clock.", draw.data.remove("cities", city))
