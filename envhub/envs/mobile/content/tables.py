"""What a phone holds when a task starts. Each table is drawn when it is first read."""

import datetime
import random
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, TypeVar

from envhub.envs.mobile.content import words

Record = Mapping[str, Any]
Table = Mapping[str, Record]
"""Records by key. Neither is ever changed in place."""

_T = TypeVar("_T")
_DAYS = 10
_NEW_YEAR = datetime.date(2030, 1, 1)
# strftime would follow the locale.
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


class RandomDraws:
    """Draws from `random.random`, whose sequence for a seed is the same in every Python version.

    `random`'s own `choice` and `sample` promise no such thing, and take three times as long.
    """

    def __init__(self, seed: str | int) -> None:
        self.random = random.Random(seed).random

    def between(self, low: int, high: int) -> int:
        """A whole number that is at least `low` and less than `high`."""
        return low + int(self.random() * (high - low))

    def choice(self, items: Sequence[_T]) -> _T:
        return items[int(self.random() * len(items))]

    def sample(self, items: Sequence[_T], count: int) -> list[_T]:
        remaining = [*items]
        draw = self.random
        return [remaining.pop(int(draw() * len(remaining))) for _ in range(count)]


class GeneratedTables(dict[str, Table]):
    """Tables by name. Each has its own random draws, so the order of reading does not matter."""

    def __init__(self, seed: str) -> None:
        self.seed = seed

    def __missing__(self, name: str) -> Table:
        self[name] = _TABLES[name](RandomDraws(f"{self.seed}/{name}"), self)
        return self[name]

    @cached_property
    def days(self) -> tuple[str, ...]:
        """The days that the calendar covers, starting with today."""
        return _days_from(zlib.crc32(self.seed.encode()) % 365)


@cache
def _days_from(day_of_year: int) -> tuple[str, ...]:
    dates = (_NEW_YEAR + datetime.timedelta(day_of_year + n) for n in range(_DAYS))
    return tuple(f"{_WEEKDAYS[d.weekday()]} {d.day} {_MONTHS[d.month - 1]}" for d in dates)


def phone_number(rng: RandomDraws) -> str:
    return f"555-{rng.between(1000, 10_000)}"


def time_of_day(rng: RandomDraws) -> str:
    hour, minutes = divmod(5 * rng.between(6 * 12, 22 * 12), 60)
    return f"{hour:02}:{minutes:02}"


def address_of(name: str) -> str:
    return f"{name.lower().replace(' ', '.')}@example.com"


def person(rng: RandomDraws, first_name: str) -> Record:
    name = f"{first_name} {rng.choice(words.LAST_NAMES)}"
    return {
        "Name": name,
        "Phone": phone_number(rng),
        "Email": f"{first_name.lower()}{rng.between(10, 100)}@example.com",
        "Company": rng.choice(words.COMPANIES),
        "Favourite": rng.random() < 0.25,
    }


def _numbered(records: Iterable[Record]) -> Table:
    return {str(number): record for number, record in enumerate(records)}


def _some(rng: RandomDraws, choices: Sequence[str], low: int, high: int) -> list[str]:
    return rng.sample(choices, rng.between(low, high + 1))


def _settings(rng: RandomDraws, _: GeneratedTables) -> Table:
    values: dict[str, Any] = {"Device name": rng.choice(words.DEVICE_NAMES)}
    for names in (words.MAIN_SWITCHES, *words.SECTIONS.values()):
        for name in names:
            choices = words.CHOICES.get(name)
            values[name] = rng.choice(choices) if choices else rng.random() < 0.5
    values["Model"] = f"EH-{rng.between(100, 1000)}"
    values["Serial number"] = f"SN{rng.between(10**5, 10**6)}"
    return {name: {"name": name, "value": value} for name, value in values.items()}


def _contacts(rng: RandomDraws, _: GeneratedTables) -> Table:
    return _numbered(person(rng, name) for name in _some(rng, words.FIRST_NAMES, 8, 16))


def _texts(rng: RandomDraws, content: GeneratedTables) -> Table:
    names = [contact["Name"] for contact in content["contacts"].values()]
    return _numbered(
        {"with": name, "text": text, "is_mine": number % 2 == 1}
        for name in _some(rng, names, 3, 6)
        for number, text in enumerate(_some(rng, words.SAYINGS, 1, 4))
    )


def _alarms(rng: RandomDraws, _: GeneratedTables) -> Table:
    labels = _some(rng, words.ALARMS, 3, 6)
    return _numbered(
        {
            "Time": f"{hour:02}:{5 * rng.between(0, 12):02}",
            "Label": label,
            "Repeat": rng.choice(words.REPEATS),
            "Enabled": rng.random() < 0.5,
        }
        for label, hour in zip(labels, rng.sample(range(5, 23), len(labels)), strict=True)
    )


def _events(rng: RandomDraws, content: GeneratedTables) -> Table:
    return _numbered(
        {
            "Title": title,
            "Day": rng.choice(content.days),
            "Time": time_of_day(rng),
            "Place": rng.choice(words.PLACES),
            "Reminder": rng.choice(words.REMINDERS),
        }
        for title in _some(rng, words.EVENTS, 5, 10)
    )


def _notes(rng: RandomDraws, _: GeneratedTables) -> Table:
    return _numbered(
        {"Title": title, "Text": ", ".join(_some(rng, words.THINGS, 2, 6)), "Pinned": number < 1}
        for number, title in enumerate(_some(rng, words.NOTES, 4, 8))
    )


def _mail(rng: RandomDraws, content: GeneratedTables) -> Table:
    senders = [*content["contacts"].values()]
    return _numbered(
        {
            "sender": (sender := rng.choice(senders))["Name"],
            "address": sender["Email"],
            "subject": subject,
            "body": f"Hello, here is a note on the {subject.lower()}. {rng.choice(words.SAYINGS)}.",
            "folder": "Inbox" if number else "Archive",
            "is_starred": rng.random() < 0.2,
        }
        for number, subject in enumerate(_some(rng, words.SUBJECTS, 6, 12))
    )


def _products(rng: RandomDraws, _: GeneratedTables) -> Table:
    prices = iter(rng.sample(range(5, 120), 28))
    return {
        name: {"name": name, "category": category, "price": next(prices)}
        for category, names in words.PRODUCTS.items()
        for name in _some(rng, names, 4, 7)
    }


def _purchases(rng: RandomDraws, content: GeneratedTables, most: int) -> list[dict[str, Any]]:
    return [
        {"product": name, "Colour": rng.choice(words.COLOURS), "Quantity": str(rng.between(1, 4))}
        for name in _some(rng, [*content["products"]], 2, most)
    ]


def _orders(rng: RandomDraws, content: GeneratedTables) -> Table:
    return _numbered(
        line
        | {"Delivery": rng.choice(words.DELIVERIES), "status": "Delivered" if number else "Placed"}
        for number, line in enumerate(_purchases(rng, content, 4))
    )


_TABLES: Mapping[str, Callable[[RandomDraws, GeneratedTables], Table]] = {
    "settings": _settings,
    "contacts": _contacts,
    "texts": _texts,
    "muted": lambda rng, _: {},
    "alarms": _alarms,
    "cities": lambda rng, _: {city: {"name": city} for city in _some(rng, words.CITIES, 1, 3)},
    "events": _events,
    "notes": _notes,
    "mail": _mail,
    "sent": lambda rng, _: {},
    "products": _products,
    "cart": lambda rng, content: _numbered(_purchases(rng, content, 3)),
    "orders": _orders,
}
