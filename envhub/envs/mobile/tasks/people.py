"""Tasks in Contacts, Messages and Mail."""

from envhub.envs.mobile.apps.mail import forward_of, reply_to
from envhub.envs.mobile.content import words
from envhub.envs.mobile.tasks.goals import with_contact, with_mail, with_text
from envhub.envs.mobile.tasks.task import PhoneTask, TaskDraw, Templates

contacts = Templates("contacts", "Contacts")
messages = Templates("messages", "Messages")
mail = Templates("mail", "Mail")


@contacts()
def add(d: TaskDraw) -> PhoneTask:
    new = d.stranger()
    return PhoneTask(
        f"Add {new['Name']} to my contacts, with the number {new['Phone']}.",
        with_contact(d.data, new["Name"], new["Phone"]),
    )


@contacts(held_out=True)
def add_in_full(d: TaskDraw) -> PhoneTask:
    name, phone, email, company, _ = d.stranger().values()
    return PhoneTask(
        f"Create a contact for {name} of {company}: phone {phone}, email {email}.",
        with_contact(d.data, name, phone, email, company),
    )


@contacts()
def delete(d: TaskDraw) -> PhoneTask:
    key, contact = d.record("contacts")
    return PhoneTask(f"Delete the contact {contact['Name']}.", d.data.remove("contacts", key))


@contacts()
def favourite(d: TaskDraw) -> PhoneTask:
    key, contact = d.record("contacts")
    wording = "Remove {} from" if contact["Favourite"] else "Add {} to"
    goal = d.data.put("contacts", key, {"Favourite": not contact["Favourite"]})
    return PhoneTask(f"{wording.format(contact['Name'])} my favourite contacts.", goal)


@contacts()
def change_number(d: TaskDraw) -> PhoneTask:
    key, contact = d.record("contacts")
    number = f"555-0{d.rng.between(100, 200)}"
    goal = d.data.put("contacts", key, {"Phone": number})
    return PhoneTask(f"{contact['Name']} has a new number, {number}. Update the contact.", goal)


@contacts()
def change_company(d: TaskDraw) -> PhoneTask:
    key, contact = d.record("contacts")
    company = d.other(words.COMPANIES, contact["Company"])
    goal = d.data.put("contacts", key, {"Company": company})
    return PhoneTask(f"{contact['Name']} now works at {company}. Update the contact.", goal)


@messages()
def reply(d: TaskDraw) -> PhoneTask:
    name = d.record("texts")[1]["with"]
    text = d.saying()
    return PhoneTask(
        f'Reply to the messages of {name} with "{text}".', with_text(d.data, name, text)
    )


@messages()
def start_chat(d: TaskDraw) -> PhoneTask:
    names = [contact["Name"] for contact in d.data["contacts"].values()]
    name = d.fresh(names, "texts", "with")
    text = d.saying()
    return PhoneTask(f'Send {name} the text message "{text}".', with_text(d.data, name, text))


@messages()
def mute(d: TaskDraw) -> PhoneTask:
    name = d.record("texts")[1]["with"]
    return PhoneTask(f"Mute the chat with {name}.", d.data.put("muted", name, {"name": name}))


@messages(held_out=True)
def text_two(d: TaskDraw) -> PhoneTask:
    one, other = d.rng.sample([contact["Name"] for contact in d.data["contacts"].values()], 2)
    text = d.saying()
    goal = with_text(with_text(d.data, one, text), other, text)
    return PhoneTask(f'Text "{text}" to {one} and to {other}.', goal)


@mail()
def star(d: TaskDraw) -> PhoneTask:
    key, found = d.record("mail", folder="Inbox")
    goal = d.data.put("mail", key, {"is_starred": not found["is_starred"]})
    verb = "Take the star off" if found["is_starred"] else "Star"
    return PhoneTask(f'{verb} the email "{found["subject"]}".', goal)


@mail()
def archive(d: TaskDraw) -> PhoneTask:
    key, found = d.record("mail", folder="Inbox")
    goal = d.data.put("mail", key, {"folder": "Archive"})
    return PhoneTask(f'Archive the email "{found["subject"]}".', goal)


@mail()
def delete_from(d: TaskDraw) -> PhoneTask:
    goal = d.data
    sender = d.record("mail", folder="Inbox")[1]["sender"]
    for key, found in d.data["mail"].items():
        if (found["sender"], found["folder"]) == (sender, "Inbox"):
            goal = goal.put("mail", key, {"folder": "Trash"})
    return PhoneTask(f"Delete every email from {sender} that is in my inbox.", goal)


@mail(held_out=True)
def restore(d: TaskDraw) -> PhoneTask:
    key, found = d.having("mail", folder="Trash")
    goal = d.data.put("mail", key, {"folder": "Inbox"})
    return PhoneTask(
        f'I deleted the email "{found["subject"]}" by mistake. Put it in my inbox.', goal
    )


@mail()
def compose(d: TaskDraw) -> PhoneTask:
    to = d.stranger()["Email"]
    subject = d.one(*words.SUBJECTS)
    body = d.saying()
    return PhoneTask(
        f'Send an email to {to} with the subject "{subject}" and the body "{body}".',
        with_mail(d.data, to, subject, body),
    )


@mail()
def answer(d: TaskDraw) -> PhoneTask:
    (_, found) = d.record("mail", folder="Inbox")
    body = d.saying()
    goal = d.data.add("sent", reply_to(found, body))
    return PhoneTask(f'Reply "{body}" to the email "{found["subject"]}".', goal)


@mail()
def forward(d: TaskDraw) -> PhoneTask:
    (_, found) = d.record("mail", folder="Inbox")
    to = d.stranger()["Email"]
    goal = d.data.add("sent", forward_of(found, to))
    return PhoneTask(f'Forward the email "{found["subject"]}" to {to}, as it is.', goal)
