"""Tasks in Calendar and Notes."""

from envhub.envs.mobile.apps.calendar import with_event
from envhub.envs.mobile.apps.notes import with_note
from envhub.envs.mobile.content import words
from envhub.envs.mobile.content.tables import time_of_day
from envhub.envs.mobile.tasks.task import PhoneTask, TaskDraw, Templates

calendar = Templates("calendar", "Calendar")
notes = Templates("notes", "Notes")


def new_event(draw: TaskDraw) -> tuple[str, str, str]:
    """The title, day and time of an event that is not in the calendar."""
    title = draw.fresh(words.EVENTS, "events", "Title")
    return title, draw.one(*draw.data.content.days), time_of_day(draw.rng)


@calendar()
def add_event(draw: TaskDraw) -> PhoneTask:
    title, day, time = new_event(draw)
    goal = with_event(draw.data, title, day, time)
    return PhoneTask(f'Put "{title}" in my calendar for {day} at {time}.', goal)


@calendar()
def add_with_reminder(draw: TaskDraw) -> PhoneTask:
    title, day, time = new_event(draw)
    place = draw.one(*words.PLACES)
    reminder = draw.one(*words.REMINDERS[1:])
    return PhoneTask(
        f'Add the event "{title}" on {day} at {time}, with the place "{place}" and a reminder '
        f"{reminder}.",
        with_event(draw.data, title, day, time, place, reminder),
    )


@calendar()
def delete_event(draw: TaskDraw) -> PhoneTask:
    key, event = draw.record("events")
    goal = draw.data.remove("events", key)
    return PhoneTask(f'Delete "{event["Title"]}" from my calendar.', goal)


@calendar()
def move_event(draw: TaskDraw) -> PhoneTask:
    key, event = draw.record("events")
    day = draw.other(draw.data.content.days, event["Day"])
    goal = draw.data.put("events", key, Day=day)
    return PhoneTask(f'Move the event "{event["Title"]}" to {day}, at the same time.', goal)


@calendar()
def change_place(draw: TaskDraw) -> PhoneTask:
    key, event = draw.record("events")
    place = draw.other(words.PLACES, event["Place"])
    goal = draw.data.put("events", key, Place=place)
    return PhoneTask(f'Change the place of the event "{event["Title"]}" to "{place}".', goal)


@calendar(held_out=True)
def clear_day(draw: TaskDraw) -> PhoneTask:
    day = draw.record("events")[1]["Day"]
    keys = [key for key, event in draw.data["events"].items() if event["Day"] == day]
    return PhoneTask(f"Delete all my events on {day}.", draw.data.remove("events", *keys))


@notes()
def write(draw: TaskDraw) -> PhoneTask:
    title = draw.fresh(words.NOTES, "notes", "Title")
    text = ", ".join(draw.rng.sample(words.THINGS, 2))
    goal = with_note(draw.data, title, text)
    return PhoneTask(f'Write a note with the title "{title}" and the text "{text}".', goal)


@notes()
def pin(draw: TaskDraw) -> PhoneTask:
    key, note = draw.record("notes")
    goal = draw.data.put("notes", key, Pinned=not note["Pinned"])
    return PhoneTask(f'{"Unpin" if note["Pinned"] else "Pin"} the note "{note["Title"]}".', goal)


@notes()
def delete(draw: TaskDraw) -> PhoneTask:
    key, note = draw.record("notes")
    return PhoneTask(f'Delete the note "{note["Title"]}".', draw.data.remove("notes", key))


@notes()
def extend(draw: TaskDraw) -> PhoneTask:
    key, note = draw.record("notes")
    thing = draw.other(words.THINGS, *note["Text"].split(", "))
    goal = draw.data.put("notes", key, Text=f"{note['Text']}, {thing}")
    return PhoneTask(f'Add {thing} to the end of the list in the note "{note["Title"]}".', goal)


@notes(held_out=True)
def retitle(draw: TaskDraw) -> PhoneTask:
    key, note = draw.record("notes")
    title = draw.fresh(words.NOTES, "notes", "Title")
    goal = draw.data.put("notes", key, Title=title)
    return PhoneTask(f'Rename the note "{note["Title"]}" to "{title}".', goal)
