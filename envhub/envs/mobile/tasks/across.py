"""Tasks that take something from one app to another."""

from envhub.envs.mobile.apps import calendar, contacts, mail, messages, notes, shop
from envhub.envs.mobile.apps.app import Route
from envhub.envs.mobile.content import words
from envhub.envs.mobile.tasks import goals
from envhub.envs.mobile.tasks.plans import new_event
from envhub.envs.mobile.tasks.shopping import line_of, new_product
from envhub.envs.mobile.tasks.task import PhoneTask, TaskDraw, Templates

cross = Templates("cross")


@cross("Contacts")
def share_number(d: TaskDraw) -> PhoneTask:
    (key, contact), (_, friend) = d.rng.sample([*d.data["contacts"].items()], 2)
    return PhoneTask(
        f"Text {friend['Name']} the phone number of {contact['Name']}, and nothing else.",
        goals.with_text(d.data, friend["Name"], contact["Phone"]),
        reads=(Route(contacts.pages_to(key)),),
    )


@cross("Contacts")
def email_contact(d: TaskDraw) -> PhoneTask:
    (key, contact) = d.record("contacts")
    subject = d.one(*words.SUBJECTS)
    body = d.saying()
    return PhoneTask(
        f'Email my contact {contact["Name"]}, with the subject "{subject}" and the body "{body}".',
        goals.with_mail(d.data, contact["Email"], subject, body),
        reads=(Route(contacts.pages_to(key)),),
    )


@cross("Messages")
def save_number(d: TaskDraw) -> PhoneTask:
    new = d.stranger()
    text = f"You can reach {new['Name']} on {new['Phone']}"
    sender = d.having("texts", text=text, is_mine=False)[1]["with"]
    return PhoneTask(
        f"{sender} texted me someone's name and number. Save them as a new contact.",
        goals.with_contact(d.data, new["Name"], new["Phone"]),
        reads=(Route(messages.pages_to(sender, d.data)),),
    )


@cross("Calendar")
def alarm_for_event(d: TaskDraw) -> PhoneTask:
    key, event = d.record("events")
    time = f"{int(event['Time'][:2]) - 1:02}{event['Time'][2:]}"
    return PhoneTask(
        f'Add an alarm, with no label, for one hour before my event "{event["Title"]}" starts.',
        goals.with_alarm(d.data, time),
        reads=(Route(calendar.pages_to(key)),),
    )


@cross("Calendar", held_out=True)
def share_place(d: TaskDraw) -> PhoneTask:
    (key, event) = d.record("events")
    name = d.record("contacts")[1]["Name"]
    return PhoneTask(
        f'Text {name} the place of my event "{event["Title"]}", and nothing else.',
        goals.with_text(d.data, name, event["Place"]),
        reads=(Route(calendar.pages_to(key)),),
    )


@cross("Mail")
def event_from_mail(d: TaskDraw) -> PhoneTask:
    (title, day, time) = new_event(d)
    (key, _) = d.record("mail", folder="Inbox")
    d.plant("mail", key, {"subject": title, "body": f"We have booked you in for {day} at {time}."})
    return PhoneTask(
        f'Put "{title}" in my calendar, for the day and time in the email about it.',
        goals.with_event(d.data, title, day, time),
        reads=(Route(mail.pages_to(key, d.data)),),
    )


@cross("Notes")
def share_note(d: TaskDraw) -> PhoneTask:
    (key, note) = d.record("notes")
    name = d.record("contacts")[1]["Name"]
    return PhoneTask(
        f'Send {name} a text message with just the text of my note "{note["Title"]}".',
        goals.with_text(d.data, name, note["Text"]),
        reads=(Route(notes.pages_to(key)),),
    )


@cross("Notes", held_out=True)
def cart_from_note(d: TaskDraw) -> PhoneTask:
    name = new_product(d)
    colour = d.one(*words.COLOURS)
    key, _ = d.having("notes", Title="To buy", Text=f"One {name} in {colour.lower()}")
    return PhoneTask(
        'Add what my note "To buy" names to my cart in the shop.',
        d.data.add("cart", line_of(name, colour)),
        reads=(Route(notes.pages_to(key)),),
    )


@cross("Shop")
def note_price(d: TaskDraw) -> PhoneTask:
    name, product = d.record("products")
    return PhoneTask(
        f'Find the price of the {name} in the shop. Write it in a new note titled "{name}", in '
        "the form $200.",
        goals.with_note(d.data, name, f"${product['price']}"),
        reads=(Route(shop.pages_to_category(product["category"])),),
    )


@cross("Settings")
def bedtime(d: TaskDraw) -> PhoneTask:
    d.plant("settings", "Do not disturb", {"value": False})
    key, alarm = d.having("alarms", Enabled=False)
    goal = goals.with_setting(d.data, "Do not disturb", True).put("alarms", key, {"Enabled": True})
    return PhoneTask(f"Turn on Do not disturb, and turn on my {alarm['Time']} alarm.", goal)
