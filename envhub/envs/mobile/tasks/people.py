"""Tasks in Contacts, Messages and Mail."""

from envhub.envs.mobile import words
from envhub.envs.mobile.apps.mail import forward_of, reply_to
from envhub.envs.mobile.tasks.goals import with_contact, with_mail, with_text
from envhub.envs.mobile.tasks.task import Draw, Task, Templates

contacts, messages = Templates("contacts", "Contacts"), Templates("messages", "Messages")
mail = Templates("mail", "Mail")


@contacts()
def add(d: Draw) -> Task:
    new = d.stranger()
    return Task(
        f"Add {new['Name']} to my contacts, with the number {new['Phone']}.",
        with_contact(d.data, new["Name"], new["Phone"]),
    )


@contacts(held_out=True)
def add_in_full(d: Draw) -> Task:
    name, phone, email, company, _ = d.stranger().values()
    return Task(
        f"Create a contact for {name} of {company}: phone {phone}, email {email}.",
        with_contact(d.data, name, phone, email, company),
    )


@contacts()
def delete(d: Draw) -> Task:
    key, contact = d.record("contacts")
    return Task(f"Delete the contact {contact['Name']}.", d.data.remove("contacts", key))


@contacts()
def favourite(d: Draw) -> Task:
    key, contact = d.record("contacts")
    wording = "Remove {} from" if contact["Favourite"] else "Add {} to"
    goal = d.data.put("contacts", key, {"Favourite": not contact["Favourite"]})
    return Task(f"{wording.format(contact['Name'])} my favourite contacts.", goal)


@contacts()
def change_number(d: Draw) -> Task:
    key, contact = d.record("contacts")
    number = f"555-0{d.rng.between(100, 200)}"
    goal = d.data.put("contacts", key, {"Phone": number})
    return Task(f"{contact['Name']} has a new number, {number}. Update the contact.", goal)


@contacts()
def change_company(d: Draw) -> Task:
    key, contact = d.record("contacts")
    company = d.other(words.COMPANIES, contact["Company"])
    goal = d.data.put("contacts", key, {"Company": company})
    return Task(f"{contact['Name']} now works at {company}. Update the contact.", goal)


@messages()
def reply(d: Draw) -> Task:
    name, text = d.record("texts")[1]["with"], d.saying()
    return Task(f'Reply to the messages of {name} with "{text}".', with_text(d.data, name, text))


@messages()
def start_chat(d: Draw) -> Task:
    names = [contact["Name"] for contact in d.data["contacts"].values()]
    name, text = d.fresh(names, "texts", "with"), d.saying()
    return Task(f'Send {name} the text message "{text}".', with_text(d.data, name, text))


@messages()
def mute(d: Draw) -> Task:
    name = d.record("texts")[1]["with"]
    return Task(f"Mute the chat with {name}.", d.data.put("muted", name, {"name": name}))


@messages(held_out=True)
def text_two(d: Draw) -> Task:
    one, other = d.rng.sample([contact["Name"] for contact in d.data["contacts"].values()], 2)
    text = d.saying()
    goal = with_text(with_text(d.data, one, text), other, text)
    return Task(f'Text "{text}" to {one} and to {other}.', goal)


@mail()
def star(d: Draw) -> Task:
    key, found = d.record("mail", folder="Inbox")
    goal = d.data.put("mail", key, {"is_starred": not found["is_starred"]})
    verb = "Take the star off" if found["is_starred"] else "Star"
    return Task(f'{verb} the email "{found["subject"]}".', goal)


@mail()
def archive(d: Draw) -> Task:
    key, found = d.record("mail", folder="Inbox")
    goal = d.data.put("mail", key, {"folder": "Archive"})
    return Task(f'Archive the email "{found["subject"]}".', goal)


@mail()
def delete_from(d: Draw) -> Task:
    goal, sender = d.data, d.record("mail", folder="Inbox")[1]["sender"]
    for key, found in d.data["mail"].items():
        if (found["sender"], found["folder"]) == (sender, "Inbox"):
            goal = goal.put("mail", key, {"folder": "Trash"})
    return Task(f"Delete every email from {sender} that is in my inbox.", goal)


@mail(held_out=True)
def restore(d: Draw) -> Task:
    key, found = d.having("mail", folder="Trash")
    goal = d.data.put("mail", key, {"folder": "Inbox"})
    return Task(f'I deleted the email "{found["subject"]}" by mistake. Put it in my inbox.', goal)


@mail()
def compose(d: Draw) -> Task:
    to, subject, body = d.stranger()["Email"], d.one(*words.SUBJECTS), d.saying()
    return Task(
        f'Send an email to {to} with the subject "{subject}" and the body "{body}".',
        with_mail(d.data, to, subject, body),
    )


@mail()
def answer(d: Draw) -> Task:
    (_, found), body = d.record("mail", folder="Inbox"), d.saying()
    goal = d.data.add("sent", reply_to(found, body))
    return Task(f'Reply "{body}" to the email "{found["subject"]}".', goal)


@mail()
def forward(d: Draw) -> Task:
    (_, found), to = d.record("mail", folder="Inbox"), d.stranger()["Email"]
    goal = d.data.add("sent", forward_of(found, to))
    return Task(f'Forward the email "{found["subject"]}" to {to}, as it is.', goal)
