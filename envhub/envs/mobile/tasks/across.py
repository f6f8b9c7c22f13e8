"""Tasks that take something from one app to another."""

from envhub.envs.mobile.apps import calendar, clock, contacts, mail, messages, notes, shop
from envhub.envs.mobile.content import words
from envhub.envs.mobile.tasks.plans import new_event
from envhub.envs.mobile.tasks.shopping import line_of, new_product
from envhub.envs.mobile.tasks.task import PhoneTask, TaskDraw, Templates

cross = Templates("cross")


@cross("Contacts")
def share_number(draw: TaskDraw) -> PhoneTask:
    (key, contact), (_, friend) = draw.rng.sample([*draw.data["contacts"].items()], 2)
    return PhoneTask(
        f"Text {friend['Name']} the phone number of {contact['Name']}, and nothing else.",
        messages.with_text(draw.data, friend["Name"], contact["Phone"]),
        reads=contacts.pages_to(key),
    )


@cross("Contacts")
def email_contact(draw: TaskDraw) -> PhoneTask:
    key, contact = draw.record("contacts")
    subject = draw.one(*words.SUBJECTS)
    body = draw.saying()
    return PhoneTask(
        f'Email my contact {contact["Name"]}, with the subject "{subject}" and the body "{body}".',
        mail.with_mail(draw.data, contact["Email"], subject, body),
        reads=contacts.pages_to(key),
    )


@cross("Messages")
def save_number(draw: TaskDraw) -> PhoneTask:
    new = draw.stranger()
    text = f"You can reach {new['Name']} on {new['Phone']}"
    sender = draw.having("texts", text=text, is_mine=False)[1]["with"]
    return PhoneTask(
        f"{sender} texted me someone's name and number. Save them as a new contact.",
        contacts.with_contact(draw.data, new["Name"], new["Phone"]),
        reads=messages.pages_to(sender, draw.data),
    )


@cross("Calendar")
def alarm_for_event(draw: TaskDraw) -> PhoneTask:
    key, event = draw.record("events")
    time = f"{int(event['Time'][:2]) - 1:02}{event['Time'][2:]}"
    return PhoneTask(
        f'Add an alarm, with no label, for one hour before my event "{event["Title"]}" starts.',
        clock.with_alarm(draw.data, time),
        reads=calendar.pages_to(key),
    )


@cross("Calendar", held_out=True)
def share_place(draw: TaskDraw) -> PhoneTask:
    key, event = draw.record("events")
    name = draw.contact_name()
    return PhoneTask(
        f'Text {name} the place of my event "{event["Title"]}", and nothing else.',
        messages.with_text(draw.data, name, event["Place"]),
        reads=calendar.pages_to(key),
    )


@cross("Mail")
def event_from_mail(draw: TaskDraw) -> PhoneTask:
    title, day, time = new_event(draw)
    key, _ = draw.record("mail", folder="Inbox")
    draw.plant("mail", key, subject=title, body=f"We have booked you in for {day} at {time}.")
    return PhoneTask(
        f'Put "{title}" in my calendar, for the day and time in the email about it.',
        calendar.with_event(draw.data, title, day, time),
        reads=mail.pages_to(key, draw.data),
    )


@cross("Notes")
def share_note(draw: TaskDraw) -> PhoneTask:
    key, note = draw.record("notes")
    name = draw.contact_name()
    return PhoneTask(
        f'Send {name} a text message with just the text of my note "{note["Title"]}".',
        messages.with_text(draw.data, name, note["Text"]),
        reads=notes.pages_to(key),
    )


@cross("Notes", held_out=True)
def cart_from_note(draw: TaskDraw) -> PhoneTask:
    name = new_product(draw)
    colour = draw.one(*words.COLOURS)
    key, _ = draw.having("notes", Title="To buy", Text=f"One {name} in {colour.lower()}")
    return PhoneTask(
        'Add what my note "To buy" names to my cart in the shop.',
        draw.data.add("cart", line_of(name, colour)),
        reads=notes.pages_to(key),
    )


@cross("Shop")
def note_price(draw: TaskDraw) -> PhoneTask:
    name, product = draw.record("products")
    return PhoneTask(
        f'Find the price of the {name} in the shop. Write it in a new note titled "{name}", in '
        "the form $200.",
        notes.with_note(draw.data, name, f"${product['price']}"),
        reads=shop.pages_to_category(product["category"]),
    )


@cross("Settings")
def bedtime(draw: TaskDraw) -> PhoneTask:
    draw.plant("settings", "Do not disturb", value=False)
    key, alarm = draw.having("alarms", Enabled=False)
    goal = draw.data.put("settings", "Do not disturb", value=True).put("alarms", key, Enabled=True)
    return PhoneTask(f"Turn on Do not disturb, and turn on my {alarm['Time']} alarm.", goal)
