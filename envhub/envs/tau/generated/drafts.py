"""What the generators of both domains share: people, ids, and the form of a task type."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

from envhub.envs.tau.customer import Detail
from envhub.envs.tau.domains.database import Record, Tables
from envhub.envs.tau.domains.toolset import ToolFunction
from envhub.tools.calls import Call

_FIRST_NAMES = (
    "Ada Ben Cleo Dev Elif Finn Gus Hana Igor June Kofi Lena Milo Nia Otto Pia Quinn Rosa Sven "
    "Tara Uma Vic Wren Ximena Yara Zane"
)
_LAST_NAMES = (
    "Adler Baker Costa Diaz Evans Fox Gupta Hale Iqbal Jensen Kato Lund Mensah Novak Okafor Park "
    "Reyes Stone Tran Usman Vega Webb Young Zhou"
)
_STREETS = ("Alder Lane", "Canal Street", "Fern Way", "Harbor Road", "Mill Court", "Quarry Drive")
_CITIES = (
    *(("Boise", "ID"), ("Eugene", "OR"), ("Madison", "WI"), ("Omaha", "NE")),
    *(("Raleigh", "NC"), ("Reno", "NV"), ("Tampa", "FL"), ("Tucson", "AZ")),
)


@dataclass(frozen=True)
class Draft:
    """A task as a generator draws it.

    Attributes:
        opening: The customer's first message.
        details: What the customer tells when spoken to.
        lookups: The calls that find what the customer does not know.
        writes: The calls that change the database.
        must_say: What the agent must tell the customer.
    """

    opening: str
    details: Sequence[Detail]
    lookups: Sequence[Call]
    writes: Sequence[Call]
    must_say: tuple[str, ...] = ()


class TaskType(NamedTuple):
    """A kind of task.

    Attributes:
        draw: Draws a task for a database's first user, or returns None if it needs another try.
        rule: What the policy says about it.
        tools: The tools that its solutions call.
    """

    draw: Callable[[Random, Tables], Draft | None]
    rule: str
    tools: Sequence[ToolFunction]


def call(tool: ToolFunction, **arguments: Any) -> Call:
    return Call(tool.__name__, arguments)


def digits(rng: Random, count: int) -> str:
    return str(rng.randrange(10 ** (count - 1), 10**count))


def draw_name(rng: Random) -> Record:
    return {
        "first_name": rng.choice(_FIRST_NAMES.split()),
        "last_name": rng.choice(_LAST_NAMES.split()),
    }


def draw_address(rng: Random) -> Record:
    city, state = rng.choice(_CITIES)
    return {
        "address1": f"{digits(rng, 3)} {rng.choice(_STREETS)}",
        "address2": f"Unit {digits(rng, 2)}",
        "city": city,
        "country": "USA",
        "state": state,
        "zip": digits(rng, 5),
    }


def draw_profile(rng: Random) -> Record:
    """The fields with which a user's record starts in both domains."""
    name = draw_name(rng)
    first, last = (part.lower() for part in name.values())
    return {
        "user_id": f"{first}_{last}_{digits(rng, 4)}",
        "name": name,
        "address": draw_address(rng),
        "email": f"{first}.{last}{digits(rng, 3)}@example.com",
    }


def draw_stranger(rng: Random, customer: Record) -> Record:
    """A profile with another name than the customer's, so that no lookup confuses the two."""
    while (profile := draw_profile(rng))["name"] == customer["name"]:
        pass
    return profile


def draw_method(rng: Random, source: str, **fields: Any) -> Record:
    """A payment method."""
    if source == "credit_card":
        fields = {"brand": rng.choice(("visa", "mastercard")), "last_four": digits(rng, 4)}
    return {"source": source, "id": f"{source}_{digits(rng, 7)}", **fields}


def method_of(user: Record, source: str) -> str:
    """The id of the user's payment method of one kind."""
    methods: Record = user["payment_methods"]
    return next(key for key, method in methods.items() if method["source"] == source)


def payment_detail(source: str) -> Detail:
    return Detail("pay", "Which payment method shall I use?", f"Use my {source.replace('_', ' ')}.")


def by_id(records: Sequence[Record], key: str) -> dict[str, Record]:
    return {record[key]: record for record in records}
