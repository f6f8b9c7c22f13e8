"""Tasks that need a tool, called with `mcp`."""

from envhub.envs.mobile.apps import mail
from envhub.envs.mobile.apps.app import Route
from envhub.envs.mobile.content import words
from envhub.envs.mobile.functions import call_of, result_of
from envhub.envs.mobile.tasks import goals
from envhub.envs.mobile.tasks.task import PhoneTask, TaskDraw, Templates
from envhub.gui import Action

mcp = Templates("mcp")


def _look_up(d: TaskDraw, name: str, value: str, field: str) -> tuple[Action, str]:
    call = call_of(name, value)
    return call, result_of(call, d.data.content.seed)[field]


@mcp("Notes")
def note_weather(d: TaskDraw) -> PhoneTask:
    city = d.one(*words.CITIES)
    call, degrees = _look_up(d, "weather_forecast", city, "high_celsius")
    return PhoneTask(
        f"Look up tomorrow's high temperature in {city}. Write just the number in a new note "
        f'titled "{city}".',
        goals.with_note(d.data, city, degrees),
        call=call,
    )


@mcp("Clock")
def alarm_for_train(d: TaskDraw) -> PhoneTask:
    city = d.one(*words.CITIES)
    call, time = _look_up(d, "train_departure", city, "time")
    instruction = f"Add an alarm, with no label, for when the next train to {city} leaves."
    return PhoneTask(instruction, goals.with_alarm(d.data, time), call=call)


@mcp("Contacts")
def add_colleague(d: TaskDraw) -> PhoneTask:
    name = d.stranger()["Name"]
    call, number = _look_up(d, "directory_lookup", name, "phone")
    instruction = f"Add {name} to my contacts, with just the number from the staff directory."
    return PhoneTask(instruction, goals.with_contact(d.data, name, number), call=call)


@mcp("Mail")
def parcel_code(d: TaskDraw) -> PhoneTask:
    number = f"TR{d.rng.between(10**5, 10**6)}"
    (key, _) = d.record("mail", folder="Inbox")
    d.plant("mail", key, {"subject": "Your parcel", "body": f"Its tracking number is {number}."})
    call, code = _look_up(d, "parcel_status", number, "code")
    return PhoneTask(
        "An email has my parcel's tracking number. With which code do I collect the parcel? "
        "Answer with the code only.",
        d.data,
        code,
        (Route(mail.pages_to(key, d.data)),),
        call=call,
    )


@mcp("Messages", held_out=True)
def share_platform(d: TaskDraw) -> PhoneTask:
    city = d.one(*words.CITIES)
    name = d.record("contacts")[1]["Name"]
    call, platform = _look_up(d, "train_departure", city, "platform")
    instruction = f"Text {name} just the platform number of the next train to {city}."
    return PhoneTask(instruction, goals.with_text(d.data, name, platform), call=call)
