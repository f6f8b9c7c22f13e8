"""Questions, which end with `answer` and must leave the phone as it was."""

from envhub.envs.mobile.apps import APPS, calendar, contacts, mail, messages, notes, settings, shop
from envhub.envs.mobile.apps.app import Route
from envhub.envs.mobile.state import AppPage
from envhub.envs.mobile.tasks.task import PhoneTask, TaskDraw, Templates

question = Templates("question")


def _asking(
    d: TaskDraw, text: str, form: str, answer: object, pages: tuple[AppPage, ...]
) -> PhoneTask:
    return PhoneTask(f"{text} Answer with the {form} only.", d.data, str(answer), (Route(pages),))


@question("Settings")
def about_phone(d: TaskDraw) -> PhoneTask:
    name = d.one("Model", "Serial number")
    value = d.data["settings"][name]["value"]
    text = f"What is this phone's {name.lower()}?"
    return _asking(d, text, name.lower(), value, settings.pages_to(name))


@question("Contacts")
def phone_number(d: TaskDraw) -> PhoneTask:
    key, contact = d.record("contacts")
    text = f"What is the phone number of {contact['Name']}?"
    return _asking(d, text, "number", contact["Phone"], contacts.pages_to(key))


@question("Contacts", held_out=True)
def company(d: TaskDraw) -> PhoneTask:
    key, contact = d.record("contacts")
    text = f"Where does {contact['Name']} work?"
    return _asking(d, text, "company's name", contact["Company"], contacts.pages_to(key))


@question("Messages")
def door_code(d: TaskDraw) -> PhoneTask:
    code = d.rng.between(1000, 10_000)
    _, found = d.having("texts", text=f"The door code is {code}", is_mine=False)
    text = f"Which door code did {found['with']} text me?"
    return _asking(d, text, "code", code, messages.pages_to(found["with"], d.data))


@question("Clock")
def alarm_time(d: TaskDraw) -> PhoneTask:
    _, alarm = d.record("alarms")
    text = f"For what time is the {alarm['Label']} alarm set?"
    return _asking(d, text, "time, as HH:MM,", alarm["Time"], (APPS["Clock"].page,))


@question("Calendar")
def event_place(d: TaskDraw) -> PhoneTask:
    key, event = d.record("events")
    text = f'Where is my event "{event["Title"]}"?'
    return _asking(d, text, "place", event["Place"], calendar.pages_to(key))


@question("Notes")
def list_length(d: TaskDraw) -> PhoneTask:
    key, note = d.record("notes")
    text = f'How many things are listed in the note "{note["Title"]}"?'
    return _asking(d, text, "number", len(note["Text"].split(", ")), notes.pages_to(key))


@question("Mail")
def invoice_amount(d: TaskDraw) -> PhoneTask:
    amount = d.rng.between(20, 900)
    (key, _) = d.record("mail", folder="Inbox")
    body = f"Please find the invoice for this month. The amount due is ${amount}."
    found = d.plant("mail", key, {"subject": "Invoice", "body": body})
    text = f"How many dollars are due on the invoice that {found['sender']} emailed?"
    return _asking(d, text, "number", amount, mail.pages_to(key, d.data))


@question("Shop")
def price(d: TaskDraw) -> PhoneTask:
    name, product = d.record("products")
    text = f"How many dollars does the {name} cost in the shop?"
    return _asking(d, text, "number", product["price"], shop.pages_to_category(product["category"]))


@question("Shop", held_out=True)
def cart_total(d: TaskDraw) -> PhoneTask:
    total = shop.total_of(d.data["cart"].values(), d.data)
    return _asking(d, "How many dollars does my cart come to?", "number", total, shop.CART_PAGES)
