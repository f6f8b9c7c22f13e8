"""Tasks in Calendar and Notes."""

from envhub.envs.mobile import words
from envhub.envs.mobile.content import time_of_day, unused
from envhub.envs.mobile.tasks.goals import with_event, with_note
from envhub.envs.mobile.tasks.task import Draw, Task, Templates

calendar, notes = Templates("calendar", "Calendar"), Templates("notes", "Notes")


def new_event(d: Draw) -> tuple[str, str, str]:
    """Its title, day and time."""
    title = d.fresh(words.EVENTS, "events", "Title")
    return title, d.one(*d.data.content.days), time_of_day(d.rng)


@calendar()
def add_event(d: Draw) -> Task:
    title, day, time = new_event(d)
    goal = with_event(d.data, title, day, time)
    return Task(f'Put "{title}" in my calendar for {day} at {time}.', goal)


@calendar()
def add_with_reminder(d: Draw) -> Task:
    title, day, time = new_event(d)
    place, reminder = d.one(*words.PLACES), d.one(*words.REMINDERS[1:])
    return Task(
        f'Add the event "{title}" on {day} at {time}, with the place "{place}" and a reminder '
        f"{reminder}.",
        with_event(d.data, title, day, time, place, reminder),
    )


@calendar()
def delete_event(d: Draw) -> Task:
    key, event = d.record("events")
    return Task(f'Delete "{event["Title"]}" from my calendar.', d.data.remove("events", key))


@calendar()
def move_event(d: Draw) -> Task:
    key, event = d.record("events")
    day = d.other(d.data.content.days, event["Day"])
    goal = d.data.put("events", key, {"Day": day})
    return Task(f'Move the event "{event["Title"]}" to {day}, at the same time.', goal)


@calendar()
def change_place(d: Draw) -> Task:
    key, event = d.record("events")
    place = d.other(words.PLACES, event["Place"])
    goal = d.data.put("events", key, {"Place": place})
    return Task(f'Change the place of the event "{event["Title"]}" to "{place}".', goal)


@calendar(held_out=True)
def clear_day(d: Draw) -> Task:
    day = d.record("events")[1]["Day"]
    keys = [key for key, event in d.data["events"].items() if event["Day"] == day]
    return Task(f"Delete all my events on {day}.", d.data.remove("events", *keys))


@notes()
def write(d: Draw) -> Task:
    title, text = d.fresh(words.NOTES, "notes", "Title"), ", ".join(d.rng.sample(words.THINGS, 2))
    goal = with_note(d.data, title, text)
    return Task(f'Write a note with the title "{title}" and the text "{text}".', goal)


@notes()
def pin(d: Draw) -> Task:
    key, note = d.record("notes")
    goal = d.data.put("notes", key, {"Pinned": not note["Pinned"]})
    return Task(f'{"Unpin" if note["Pinned"] else "Pin"} the note "{note["Title"]}".', goal)


@notes()
def delete(d: Draw) -> Task:
    key, note = d.record("notes")
    return Task(f'Delete the note "{note["Title"]}".', d.data.remove("notes", key))


@notes()
def extend(d: Draw) -> Task:
    key, note = d.record("notes")
    thing = unused(d.rng, words.THINGS, note["Text"].split(", "))
    goal = d.data.put("notes", key, {"Text": f"{note['Text']}, {thing}"})
    return Task(f'Add {thing} to the end of the list in the note "{note["Title"]}".', goal)


@notes(held_out=True)
def retitle(d: Draw) -> Task:
    (key, note), title = d.record("notes"), d.fresh(words.NOTES, "notes", "Title")
    goal = d.data.put("notes", key, {"Title": title})
    return Task(f'Rename the note "{note["Title"]}" to "{title}".', goal)
