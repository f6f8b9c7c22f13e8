"""Tasks in Calendar and Notes."""

from envhub.envs.mobile.content import words
from envhub.envs.mobile.content.tables import time_of_day, unused
from envhub.envs.mobile.tasks.goals import with_event, with_note
from envhub.envs.mobile.tasks.task import PhoneTask, TaskDraw, Templates

calendar = Templates("calendar", "Calendar")
notes = Templates("notes", "Notes")


def new_event(d: TaskDraw) -> tuple[str, str, str]:
    """Its title, day and time."""
    title = d.fresh(words.EVENTS, "events", "Title")
    return title, d.one(*d.data.content.days), time_of_day(d.rng)


@calendar()
def add_event(d: TaskDraw) -> PhoneTask:
    title, day, time = new_event(d)
    goal = with_event(d.data, title, day, time)
    return PhoneTask(f'Put "{title}" in my calendar for {day} at {time}.', goal)


@calendar()
def add_with_reminder(d: TaskDraw) -> PhoneTask:
    title, day, time = new_event(d)
    place = d.one(*words.PLACES)
    reminder = d.one(*words.REMINDERS[1:])
    return PhoneTask(
        f'Add the event "{title}" on {day} at {time}, with the place "{place}" and a reminder '
        f"{reminder}.",
        with_event(d.data, title, day, time, place, reminder),
    )


@calendar()
def delete_event(d: TaskDraw) -> PhoneTask:
    key, event = d.record("events")
    return PhoneTask(f'Delete "{event["Title"]}" from my calendar.', d.data.remove("events", key))


@calendar()
def move_event(d: TaskDraw) -> PhoneTask:
    key, event = d.record("events")
    day = d.other(d.data.content.days, event["Day"])
    goal = d.data.put("events", key, {"Day": day})
    return PhoneTask(f'Move the event "{event["Title"]}" to {day}, at the same time.', goal)


@calendar()
def change_place(d: TaskDraw) -> PhoneTask:
    key, event = d.record("events")
    place = d.other(words.PLACES, event["Place"])
    goal = d.data.put("events", key, {"Place": place})
    return PhoneTask(f'Change the place of the event "{event["Title"]}" to "{place}".', goal)


@calendar(held_out=True)
def clear_day(d: TaskDraw) -> PhoneTask:
    day = d.record("events")[1]["Day"]
    keys = [key for key, event in d.data["events"].items() if event["Day"] == day]
    return PhoneTask(f"Delete all my events on {day}.", d.data.remove("events", *keys))


@notes()
def write(d: TaskDraw) -> PhoneTask:
    title = d.fresh(words.NOTES, "notes", "Title")
    text = ", ".join(d.rng.sample(words.THINGS, 2))
    goal = with_note(d.data, title, text)
    return PhoneTask(f'Write a note with the title "{title}" and the text "{text}".', goal)


@notes()
def pin(d: TaskDraw) -> PhoneTask:
    key, note = d.record("notes")
    goal = d.data.put("notes", key, {"Pinned": not note["Pinned"]})
    return PhoneTask(f'{"Unpin" if note["Pinned"] else "Pin"} the note "{note["Title"]}".', goal)


@notes()
def delete(d: TaskDraw) -> PhoneTask:
    key, note = d.record("notes")
    return PhoneTask(f'Delete the note "{note["Title"]}".', d.data.remove("notes", key))


@notes()
def extend(d: TaskDraw) -> PhoneTask:
    key, note = d.record("notes")
    thing = unused(d.rng, words.THINGS, note["Text"].split(", "))
    goal = d.data.put("notes", key, {"Text": f"{note['Text']}, {thing}"})
    return PhoneTask(f'Add {thing} to the end of the list in the note "{note["Title"]}".', goal)


@notes(held_out=True)
def retitle(d: TaskDraw) -> PhoneTask:
    (key, note) = d.record("notes")
    title = d.fresh(words.NOTES, "notes", "Title")
    goal = d.data.put("notes", key, {"Title": title})
    return PhoneTask(f'Rename the note "{note["Title"]}" to "{title}".', goal)
