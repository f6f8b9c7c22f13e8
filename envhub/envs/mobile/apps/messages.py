"""Messages: chats with contacts. A sent message can't be taken back."""

from envhub.envs.mobile.apps.app import App, Route
from envhub.envs.mobile.content.data import Data, Difference
from envhub.envs.mobile.state import AppPage, Phone, View, Widget
from envhub.envs.mobile.widgets import field, icon, searched


def with_text(data: Data, name: str, text: str) -> Data:
    return data.add("texts", {"with": name, "text": text, "is_mine": True})


def _chats(data: Data) -> dict[str, str]:
    """The name of each chat, with its latest message."""
    latest = {text["with"]: text["text"] for text in data["texts"].values()}
    return latest | dict.fromkeys(data["muted"], "Muted")


def _main(phone: Phone) -> View:
    rows = [
        Widget("row", name, text, "avatar", AppPage(_chat, (name,)))
        for name, text in _chats(phone.data).items()
    ]
    return View("Messages", rows, main=icon("plus", "Start chat", opens=_RECIPIENTS))


def _recipients(phone: Phone) -> View:
    names = sorted(contact["Name"] for contact in phone.data["contacts"].values())
    rows = [Widget("row", name, "", "avatar", AppPage(_chat, (name,))) for name in names]
    return View("New chat", searched(phone, rows))


def _chat(phone: Phone, name: str) -> View:
    entry = field(phone, "Message")
    is_muted = name in phone.data["muted"]

    def send(p: Phone) -> Phone:
        if not (text := entry.value.strip()):
            return p.with_toast("Enter a message")
        return p.with_frame(draft={}, top=None).with_data(with_text(p.data, name, text))

    def flip(p: Phone) -> Phone:
        if is_muted:
            return p.with_data(p.data.remove("muted", name), "Chat unmuted")
        return p.with_data(p.data.put("muted", name, name=name), "Chat muted")

    rows = [
        Widget("sent" if text["is_mine"] else "received", text["text"])
        for text in phone.data["texts"].values()
        if text["with"] == name
    ]
    mute = icon("muted", "Unmute", flip) if is_muted else icon("bell", "Mute", flip)
    footer = entry._replace(children=(*entry.children, icon("send", "Send", send)))
    return View(name, rows, (mute,), footer=footer, starts_at_end=True)


def pages_to(name: str, data: Data) -> tuple[AppPage, ...]:
    through = () if name in _chats(data) else (_RECIPIENTS,)
    return _MAIN, *through, AppPage(_chat, (name,))


def _route(difference: Difference, data: Data, goal: Data) -> Route | None:
    table, key, old, new = difference
    if table == "muted":
        return Route(pages_to(key, data), "Unmute" if old else "Mute")
    return None if old else Route(pages_to(new["with"], data), "Send", {"Message": new["text"]})


_MAIN = AppPage(_main)
_RECIPIENTS = AppPage(_recipients)
APP = App("Messages", _MAIN, ("texts", "muted"), _route)
