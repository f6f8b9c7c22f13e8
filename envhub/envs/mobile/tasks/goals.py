"""The data with something added, as its app would store it. What is not given has its default."""

from envhub.envs.mobile.content.data import Data
from envhub.envs.mobile.content.words import REMINDERS, REPEATS


def with_setting(data: Data, name: str, value: str | bool) -> Data:
    return data.put("settings", name, {"value": value})


def with_contact(data: Data, name: str, phone: str, email: str = "", company: str = "") -> Data:
    record = {"Name": name, "Phone": phone, "Email": email, "Company": company, "Favourite": False}
    return data.add("contacts", record)


def with_text(data: Data, name: str, text: str) -> Data:
    return data.add("texts", {"with": name, "text": text, "is_mine": True})


def with_alarm(data: Data, time: str, label: str = "", repeat: str = REPEATS[0]) -> Data:
    return data.add("alarms", {"Time": time, "Label": label, "Repeat": repeat, "Enabled": True})


def with_event(
    data: Data, title: str, day: str, time: str, place: str = "", reminder: str = REMINDERS[0]
) -> Data:
    record = {"Title": title, "Day": day, "Time": time, "Place": place, "Reminder": reminder}
    return data.add("events", record)


def with_note(data: Data, title: str, text: str, is_pinned: bool = False) -> Data:
    return data.add("notes", {"Title": title, "Text": text, "Pinned": is_pinned})


def with_mail(data: Data, to: str, subject: str, body: str) -> Data:
    return data.add("sent", {"To": to, "Subject": subject, "Body": body})
