"""Tasks that leave something open, which only `ask_user` can find out."""

from envhub.envs.mobile import words
from envhub.envs.mobile.apps.shop import order_of
from envhub.envs.mobile.content import time_of_day
from envhub.envs.mobile.tasks import goals
from envhub.envs.mobile.tasks.plans import new_event
from envhub.envs.mobile.tasks.shopping import line_of, new_product
from envhub.envs.mobile.tasks.task import Draw, Task, Templates

ask = Templates("ask")


@ask("Clock")
def alarm_time(d: Draw) -> Task:
    time = time_of_day(d.rng)
    goal = goals.with_alarm(d.data, time)
    instruction = "Add an alarm, with no label, for when I have to leave."
    return Task(instruction, goal, detail=f"I leave at {time}.")


@ask("Contacts")
def new_number(d: Draw) -> Task:
    new = d.stranger()
    return Task(
        f"Add {new['Name']} to my contacts, with the number that I was just given.",
        goals.with_contact(d.data, new["Name"], new["Phone"]),
        detail=f"The number is {new['Phone']}.",
    )


@ask("Messages")
def recipient(d: Draw) -> Task:
    name, text = d.record("contacts")[1]["Name"], d.saying()
    goal = goals.with_text(d.data, name, text)
    return Task(f'Text my neighbour "{text}".', goal, detail=f"My neighbour is {name}.")


@ask("Calendar")
def event_time(d: Draw) -> Task:
    title, day, time = new_event(d)
    goal = goals.with_event(d.data, title, day, time)
    return Task(f'Put "{title}" in my calendar.', goal, detail=f"It is on {day} at {time}.")


@ask("Notes")
def which_note(d: Draw) -> Task:
    key, note = d.record("notes")
    goal, detail = d.data.remove("notes", key), f'I mean the note "{note["Title"]}".'
    return Task("Delete the note that I no longer need.", goal, detail=detail)


@ask("Shop", held_out=True)
def colour(d: Draw) -> Task:
    name, wanted = new_product(d), d.one(*words.COLOURS)
    return Task(
        f"Buy one {name} in my favourite colour.",
        d.data.add("orders", order_of(line_of(name, wanted), words.DELIVERIES[0])),
        detail=f"My favourite colour is {wanted.lower()}.",
    )
