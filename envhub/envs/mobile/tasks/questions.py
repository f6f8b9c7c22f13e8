"""Questions, which end with `answer` and must leave the phone as it was."""

from envhub.envs.mobile.apps import APPS, calendar, contacts, mail, messages, notes, settings, shop
from envhub.envs.mobile.tasks.task import PhoneTask, TaskDraw, Templates

question = Templates("question")


@question("Settings")
def about_phone(draw: TaskDraw) -> PhoneTask:
    name = draw.one("Model", "Serial number")
    value = draw.data["settings"][name]["value"]
    text = f"What is this phone's {name.lower()}?"
    return draw.question(text, name.lower(), value, settings.pages_to(name))


@question("Contacts")
def phone_number(draw: TaskDraw) -> PhoneTask:
    key, contact = draw.record("contacts")
    text = f"What is the phone number of {contact['Name']}?"
    return draw.question(text, "number", contact["Phone"], contacts.pages_to(key))


@question("Contacts", held_out=True)
def company(draw: TaskDraw) -> PhoneTask:
    key, contact = draw.record("contacts")
    text = f"Where does {contact['Name']} work?"
    return draw.question(text, "company's name", contact["Company"], contacts.pages_to(key))


@question("Messages")
def door_code(draw: TaskDraw) -> PhoneTask:
    code = draw.rng.between(1000, 10_000)
    _, message = draw.having("texts", text=f"The door code is {code}", is_mine=False)
    text = f"Which door code did {message['with']} text me?"
    return draw.question(text, "code", code, messages.pages_to(message["with"], draw.data))


@question("Clock")
def alarm_time(draw: TaskDraw) -> PhoneTask:
    _, alarm = draw.record("alarms")
    text = f"For what time is the {alarm['Label']} alarm set?"
    return draw.question(text, "time, as HH:MM,", alarm["Time"], (APPS["Clock"].page,))


@question("Calendar")
def event_place(draw: TaskDraw) -> PhoneTask:
    key, event = draw.record("events")
    text = f'Where is my event "{event["Title"]}"?'
    return draw.question(text, "place", event["Place"], calendar.pages_to(key))


@question("Notes")
def list_length(draw: TaskDraw) -> PhoneTask:
    key, note = draw.record("notes")
    text = f'How many things are listed in the note "{note["Title"]}"?'
    return draw.question(text, "number", len(note["Text"].split(", ")), notes.pages_to(key))


@question("Mail")
def invoice_amount(draw: TaskDraw) -> PhoneTask:
    amount = draw.rng.between(20, 900)
    key, _ = draw.record("mail", folder="Inbox")
    body = f"Please find the invoice for this month. The amount due is ${amount}."
    message = draw.plant("mail", key, subject="Invoice", body=body)
    text = f"How many dollars are due on the invoice that {message['sender']} emailed?"
    return draw.question(text, "number", amount, mail.pages_to(key, draw.data))


@question("Shop")
def price(draw: TaskDraw) -> PhoneTask:
    name, product = draw.record("products")
    text = f"How many dollars does the {name} cost in the shop?"
    pages = shop.pages_to_category(product["category"])
    return draw.question(text, "number", product["price"], pages)


@question("Shop", held_out=True)
def cart_total(draw: TaskDraw) -> PhoneTask:
    total = shop.total_of(draw.data["cart"].values(), draw.data)
    return draw.question("How many dollars does my cart come to?", "number", total, shop.CART_PAGES)
