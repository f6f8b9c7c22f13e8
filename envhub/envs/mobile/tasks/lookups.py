"""Tasks that need a tool, called with `mcp`."""

from envhub.envs.mobile.apps import clock, contacts, mail, messages, notes
from envhub.envs.mobile.content import words
from envhub.envs.mobile.functions import call_of, result_of
from envhub.envs.mobile.tasks.task import PhoneTask, TaskDraw, Templates
from envhub.gui import Action

mcp = Templates("mcp")


def _look_up(draw: TaskDraw, name: str, value: str, field: str) -> tuple[Action, str]:
    call = call_of(name, value)
    return call, result_of(call, draw.data.content.seed)[field]


@mcp("Notes")
def note_weather(draw: TaskDraw) -> PhoneTask:
    city = draw.one(*words.CITIES)
    call, degrees = _look_up(draw, "weather_forecast", city, "high_celsius")
    return PhoneTask(
        f"Look up tomorrow's high temperature in {city}. Write just the number in a new note "
        f'titled "{city}".',
        notes.with_note(draw.data, city, degrees),
        call=call,
    )


@mcp("Clock")
def alarm_for_train(draw: TaskDraw) -> PhoneTask:
    city = draw.one(*words.CITIES)
    call, time = _look_up(draw, "train_departure", city, "time")
    instruction = f"Add an alarm, with no label, for when the next train to {city} leaves."
    return PhoneTask(instruction, clock.with_alarm(draw.data, time), call=call)


@mcp("Contacts")
def add_colleague(draw: TaskDraw) -> PhoneTask:
    name = draw.stranger()["Name"]
    call, number = _look_up(draw, "directory_lookup", name, "phone")
    instruction = f"Add {name} to my contacts, with just the number from the staff directory."
    return PhoneTask(instruction, contacts.with_contact(draw.data, name, number), call=call)


@mcp("Mail")
def parcel_code(draw: TaskDraw) -> PhoneTask:
    number = f"TR{draw.rng.between(10**5, 10**6)}"
    key, _ = draw.record("mail", folder="Inbox")
    draw.plant("mail", key, subject="Your parcel", body=f"Its tracking number is {number}.")
    call, code = _look_up(draw, "parcel_status", number, "code")
    return PhoneTask(
        "An email has my parcel's tracking number. With which code do I collect the parcel? "
        "Answer with the code only.",
        draw.data,
        code,
        mail.pages_to(key, draw.data),
        call=call,
    )


@mcp("Messages", held_out=True)
def share_platform(draw: TaskDraw) -> PhoneTask:
    city = draw.one(*words.CITIES)
    name = draw.contact_name()
    call, platform = _look_up(draw, "train_departure", city, "platform")
    instruction = f"Text {name} just the platform number of the next train to {city}."
    return PhoneTask(instruction, messages.with_text(draw.data, name, platform), call=call)
