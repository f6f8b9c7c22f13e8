"""Tasks that leave something open, which only `ask_user` can find out."""

from envhub.envs.mobile.apps import calendar, clock, contacts, messages
from envhub.envs.mobile.apps.shop import order_of
from envhub.envs.mobile.content import words
from envhub.envs.mobile.content.tables import time_of_day
from envhub.envs.mobile.tasks.plans import new_event
from envhub.envs.mobile.tasks.shopping import line_of, new_product
from envhub.envs.mobile.tasks.task import PhoneTask, TaskDraw, Templates

ask = Templates("ask")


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
