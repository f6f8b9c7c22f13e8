"""Tasks in Contacts, Messages and Mail."""

from envhub.envs.mobile.apps.contacts import with_contact
from envhub.envs.mobile.apps.mail import forward_of, reply_to, with_mail
from envhub.envs.mobile.apps.messages import with_text
from envhub.envs.mobile.content import words
from envhub.envs.mobile.tasks.task import PhoneTask, TaskDraw, Templates

contacts = Templates("contacts", "Contacts")
messages = Templates("messages", "Messages")
mail = Templates("mail", "Mail")


@contacts()
def add(draw: TaskDraw) -> PhoneTask:
    new = draw.stranger()
    return PhoneTask(
        f"Add {new['Name']} to my contacts, with the number {new['Phone']}.",
        with_contact(draw.data, new["Name"], new["Phone"]),
    )


@contacts(held_out=True)
def add_in_full(draw: TaskDraw) -> PhoneTask:
    name, phone, email, company, _ = draw.stranger().values()
    return PhoneTask(
        f"Create a contact for {name} of {company}: phone {phone}, email {email}.",
        with_contact(draw.data, name, phone, email, company),
    )


@contacts()
def delete(draw: TaskDraw) -> PhoneTask:
    key, contact = draw.record("contacts")
    return PhoneTask(f"Delete the contact {contact['Name']}.", draw.data.remove("contacts", key))


@contacts()
def favourite(draw: TaskDraw) -> PhoneTask:
    key, contact = draw.record("contacts")
    wording = "Remove {} from" if contact["Favourite"] else "Add {} to"
    goal = draw.data.put("contacts", key, Favourite=not contact["Favourite"])
    return PhoneTask(f"{wording.format(contact['Name'])} my favourite contacts.", goal)


@contacts()
def change_number(draw: TaskDraw) -> PhoneTask:
    key, contact = draw.record("contacts")
    number = f"555-0{draw.rng.between(100, 200)}"
    goal = draw.data.put("contacts", key, Phone=number)
    return PhoneTask(f"{contact['Name']} has a new number, {number}. Update the contact.", goal)


@contacts()
def change_company(draw: TaskDraw) -> PhoneTask:
    key, contact = draw.record("contacts")
    company = draw.other(words.COMPANIES, contact["Company"])
    goal = draw.data.put("contacts", key, Company=company)
    return PhoneTask(f"{contact['Name']} now works at {company}. Update the contact.", goal)


@messages()
def reply(draw: TaskDraw) -> PhoneTask:
    name = draw.record("texts")[1]["with"]
    text = draw.saying()
    goal = with_text(draw.data, name, text)
    return PhoneTask(f'Reply to the messages of {name} with "{text}".', goal)


@messages()
def start_chat(draw: TaskDraw) -> PhoneTask:
    names = [contact["Name"] for contact in draw.data["contacts"].values()]
    name = draw.fresh(names, "texts", "with")
    text = draw.saying()
    return PhoneTask(f'Send {name} the text message "{text}".', with_text(draw.data, name, text))


@messages()
def mute(draw: TaskDraw) -> PhoneTask:
    name = draw.record("texts")[1]["with"]
    return PhoneTask(f"Mute the chat with {name}.", draw.data.put("muted", name, name=name))


@messages(held_out=True)
def text_two(draw: TaskDraw) -> PhoneTask:
    one, other = draw.rng.sample([contact["Name"] for contact in draw.data["contacts"].values()], 2)
    text = draw.saying()
    goal = with_text(with_text(draw.data, one, text), other, text)
    return PhoneTask(f'Text "{text}" to {one} and to {other}.', goal)


@mail()
def star(draw: TaskDraw) -> PhoneTask:
    key, email = draw.record("mail", folder="Inbox")
    goal = draw.data.put("mail", key, is_starred=not email["is_starred"])
    verb = "Take the star off" if email["is_starred"] else "Star"
    return PhoneTask(f'{verb} the email "{email["subject"]}".', goal)


@mail()
def archive(draw: TaskDraw) -> PhoneTask:
    key, email = draw.record("mail", folder="Inbox")
    goal = draw.data.put("mail", key, folder="Archive")
    return PhoneTask(f'Archive the email "{email["subject"]}".', goal)


@mail()
def delete_from(draw: TaskDraw) -> PhoneTask:
    goal = draw.data
    sender = draw.record("mail", folder="Inbox")[1]["sender"]
    for key, email in draw.data["mail"].items():
        if (email["sender"], email["folder"]) == (sender, "Inbox"):
            goal = goal.put("mail", key, folder="Trash")
    return PhoneTask(f"Delete every email from {sender} that is in my inbox.", goal)


@mail(held_out=True)
def restore(draw: TaskDraw) -> PhoneTask:
    key, email = draw.having("mail", folder="Trash")
    goal = draw.data.put("mail", key, folder="Inbox")
    subject = email["subject"]
    return PhoneTask(f'I deleted the email "{subject}" by mistake. Put it in my inbox.', goal)


@mail()
def compose(draw: TaskDraw) -> PhoneTask:
    to = draw.stranger()["Email"]
    subject = draw.one(*words.SUBJECTS)
    body = draw.saying()
    return PhoneTask(
        f'Send an email to {to} with the subject "{subject}" and the body "{body}".',
        with_mail(draw.data, to, subject, body),
    )


@mail()
def answer(draw: TaskDraw) -> PhoneTask:
    _, email = draw.record("mail", folder="Inbox")
    body = draw.saying()
    goal = draw.data.add("sent", reply_to(email, body))
    return PhoneTask(f'Reply "{body}" to the email "{email["subject"]}".', goal)


@mail()
def forward(draw: TaskDraw) -> PhoneTask:
    _, email = draw.record("mail", folder="Inbox")
    to = draw.stranger()["Email"]
    goal = draw.data.add("sent", forward_of(email, to))
    return PhoneTask(f'Forward the email "{email["subject"]}" to {to}, as it is.', goal)
