"""Tasks that need a fact from outside the phone: from the user, or from a tool."""

from envhub.envs.mobile.apps import calendar, clock, contacts, mail, messages, notes
from envhub.envs.mobile.apps.shop import order_of
from envhub.envs.mobile.content import words
from envhub.envs.mobile.content.tables import time_of_day
from envhub.envs.mobile.functions import call_of, result_of
from envhub.envs.mobile.tasks.plans import new_event
from envhub.envs.mobile.tasks.shopping import line_of, new_product
from envhub.envs.mobile.tasks.task import PhoneTask, TaskDraw, Templates
from envhub.gui import Action

ask = Templates("ask")
mcp = Templates("mcp")


@ask("Clock")
def alarm_time(draw: TaskDraw) -> PhoneTask:
    time = time_of_day(draw.rng)
    goal = clock.with_alarm(draw.data, time)
    instruction = "Add an alarm, with no label, for when I have to leave."
    return PhoneTask(instruction, goal, detail=f"I leave at {time}.")


@ask("Contacts")
def new_number(draw: TaskDraw) -> PhoneTask:
    new = draw.stranger()
    return PhoneTask(
        f"Add {new['Name']} to my contacts, with the number that I was just given.",
        contacts.with_contact(draw.data, new["Name"], new["Phone"]),
        detail=f"The number is {new['Phone']}.",
    )


@ask("Messages")
def recipient(draw: TaskDraw) -> PhoneTask:
    name = draw.contact_name()
    text = draw.saying()
    goal = messages.with_text(draw.data, name, text)
    return PhoneTask(f'Text my neighbour "{text}".', goal, detail=f"My neighbour is {name}.")


@ask("Calendar")
def event_time(draw: TaskDraw) -> PhoneTask:
    title, day, time = new_event(draw)
    goal = calendar.with_event(draw.data, title, day, time)
    return PhoneTask(f'Put "{title}" in my calendar.', goal, detail=f"It is on {day} at {time}.")


@ask("Notes")
def which_note(draw: TaskDraw) -> PhoneTask:
    key, note = draw.record("notes")
    goal = draw.data.remove("notes", key)
    detail = f'I mean the note "{note["Title"]}".'
    return PhoneTask("Delete the note that I no longer need.", goal, detail=detail)


@ask("Shop", held_out=True)
def colour(draw: TaskDraw) -> PhoneTask:
    name = new_product(draw)
    wanted = draw.one(*words.COLOURS)
    return PhoneTask(
        f"Buy one {name} in my favourite colour.",
        draw.data.add("orders", order_of(line_of(name, wanted), words.DELIVERIES[0])),
        detail=f"My favourite colour is {wanted.lower()}.",
    )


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
