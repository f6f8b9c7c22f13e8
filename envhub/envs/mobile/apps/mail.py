"""Mail: deleted mail goes to Trash, and sent mail can't be taken back."""

from envhub.envs.mobile.apps.app import App, Route
from envhub.envs.mobile.content.data import Data, Difference
from envhub.envs.mobile.content.tables import Record
from envhub.envs.mobile.state import AppPage, Phone, View, Widget
from envhub.envs.mobile.widgets import button, field, icon, strip, switch, toggle

_MOVES = {"Inbox": "Move to Inbox", "Archive": "Archive", "Trash": "Delete"}
_ICONS = {"Inbox": "mail", "Archive": "box", "Sent": "send", "Trash": "bin"}


def with_mail(data: Data, to: str, subject: str, body: str) -> Data:
    return data.add("sent", {"To": to, "Subject": subject, "Body": body})


def reply_to(mail: Record, body: str = "") -> Record:
    return {"To": mail["address"], "Subject": f"Re: {mail['subject']}", "Body": body}


def forward_of(mail: Record, to: str = "") -> Record:
    return {"To": to, "Subject": f"Fwd: {mail['subject']}", "Body": mail["body"]}


def _list(phone: Phone, folder: str) -> list[Widget]:
    rows = []
    for key, mail in phone.data["mail"].items():
        if mail["folder"] == folder:
            detail = f"{mail['subject']}, Starred" if mail["is_starred"] else mail["subject"]
            rows.append(Widget("row", mail["sender"], detail, "avatar", AppPage(_message, (key,))))
    return rows


def _main(phone: Phone) -> View:
    folders = icon("menu", "Folders", opens=_FOLDERS)
    return View("Inbox", _list(phone, "Inbox"), (folders,), icon("pencil", "Compose", opens=_NEW))


def _folders(_: Phone) -> View:
    names = ("Archive", "Sent", "Trash")
    rows = [Widget("row", name, "", _ICONS[name], AppPage(_folder, (name,))) for name in names]
    return View("Folders", rows)


def _folder(phone: Phone, name: str) -> View:
    sent = phone.data["sent"].values() if name == "Sent" else ()
    rows = [Widget("row", mail["To"], mail["Subject"], icon="avatar") for mail in sent]
    return View(name, rows or _list(phone, name) or [Widget("text", "Nothing here")])


def _message(phone: Phone, key: str) -> View:
    mail = phone.data["mail"][key]

    def mover(folder: str) -> Widget:
        def move(p: Phone) -> Phone:
            return p.back().with_data(p.data.put("mail", key, folder=folder), f"Moved to {folder}")

        return icon(_ICONS[folder], _MOVES[folder], move)

    rows = [
        Widget("row", mail["sender"], mail["address"], icon="avatar"),
        Widget("text", mail["body"]),
        switch("Starred", mail["is_starred"], toggle("mail", key, "is_starred"), "star"),
    ]
    answers = (button(how, opens=AppPage(_compose, (how, key))) for how in ("Reply", "Forward"))
    moves = [mover(folder) for folder in _MOVES if folder != mail["folder"]]
    return View(mail["subject"], rows, moves, footer=strip(*answers))


def _compose(phone: Phone, how: str, key: str) -> View:
    start = (reply_to if how == "Reply" else forward_of)(phone.data["mail"][key]) if key else {}
    rows = [field(phone, name, start.get(name, "")) for name in ("To", "Subject", "Body")]

    def send(p: Phone) -> Phone:
        to, subject, body = (row.value.strip() for row in rows)
        if "@" not in to:
            return p.with_toast("Enter an email address")
        return p.back().with_data(with_mail(p.data, to, subject, body), "Sent")

    return View(how, rows, footer=button("Send", send))


def pages_to(key: str, data: Data) -> tuple[AppPage, ...]:
    folder = data["mail"][key]["folder"]
    through = () if folder == "Inbox" else (_FOLDERS, AppPage(_folder, (folder,)))
    return _MAIN, *through, AppPage(_message, (key,))


def _route(difference: Difference, data: Data, goal: Data) -> Route | None:
    table, key, old, new = difference
    if table == "mail":
        is_star = "is_starred" in difference.fields
        return Route(pages_to(key, data), "Starred" if is_star else _MOVES[new["folder"]])
    if old:
        return None
    for key, mail in data["mail"].items():
        for how, answer in (("Reply", reply_to), ("Forward", forward_of)):
            if answer(mail)["Subject"] == new["Subject"]:
                return Route((*pages_to(key, data), AppPage(_compose, (how, key))), "Send", new)
    return Route((_MAIN, _NEW), "Send", new)


_MAIN = AppPage(_main)
_FOLDERS = AppPage(_folders)
_NEW = AppPage(_compose, ("Compose", ""))
APP = App("Mail", _MAIN, ("sent", "mail"), _route)
