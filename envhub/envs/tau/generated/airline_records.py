"""The airline's generated database: one schedule, and new customers for each task."""

import itertools
import string
from functools import cache
from random import Random

from envhub.envs.tau.domains.airline import BAG_FEE, leg_of
from envhub.envs.tau.domains.database import Record, Tables
from envhub.envs.tau.generated.drafts import (
    by_id,
    draw_method,
    draw_name,
    draw_stranger,
    method_of,
)

AIRPORTS = ("ATL", "BOS", "DEN", "MIA", "SEA", "SFO")
DATES = tuple(f"2024-05-{day}" for day in range(16, 31))

_HOURS = (7, 12, 17)
_FARES = {"basic_economy": (50, 100), "economy": (100, 200), "business": (200, 500)}
_TRIPS_PER_USER = 3


def draw_tables(rng: Random, customer: Record) -> Tables:
    """A database of the customer and then a stranger."""
    users = [_draw_user(rng, profile) for profile in (customer, draw_stranger(rng, customer))]
    trips = [_draw_trip(rng, user) for user in users for _ in range(_TRIPS_PER_USER)]
    return {
        "flights": _schedule(),
        "users": by_id(users, "user_id"),
        "reservations": by_id(trips, "reservation_id"),
    }


def draw_passenger(rng: Random) -> Record:
    return draw_name(rng) | {"dob": _draw_birthday(rng)}


def cheapest_leg(route: Record, date: str, cabin: str) -> Record | None:
    """The cheapest nonstop flight between the route's airports, or None if there is a tie."""
    on_route = (flight for flight in _schedule().values() if route.items() <= flight.items())
    legs = [leg_of(flight, date, cabin) for flight in on_route]
    best, second, *_ = sorted(legs, key=lambda leg: leg["price"])
    return best if best["price"] < second["price"] else None


@cache
def _schedule() -> dict[str, Record]:
    rng = Random("schedule")
    departures = itertools.product(itertools.permutations(AIRPORTS, 2), _HOURS)
    flights = [
        {
            "origin": origin,
            "destination": destination,
            "flight_number": f"EH{number}",
            "scheduled_departure_time_est": f"{hour:02}:00:00",
            "scheduled_arrival_time_est": f"{hour + 3:02}:00:00",
            "dates": {date: _draw_departure(rng) for date in DATES},
        }
        for number, ((origin, destination), hour) in enumerate(departures, start=101)
    ]
    return by_id(flights, "flight_number")


def _draw_departure(rng: Random) -> Record:
    return {
        "status": "available",
        "available_seats": {cabin: rng.randint(2, 20) for cabin in _FARES},
        "prices": {cabin: rng.randrange(*limits) for cabin, limits in _FARES.items()},
    }


def _draw_birthday(rng: Random) -> str:
    return f"{rng.randint(1950, 2005)}-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"


def _draw_user(rng: Random, profile: Record) -> Record:
    gift_card = draw_method(rng, "gift_card", amount=float(rng.randint(500, 900)))
    return profile | {
        "dob": _draw_birthday(rng),
        "payment_methods": by_id([draw_method(rng, "credit_card"), gift_card], "id"),
        "saved_passengers": [],
        "membership": rng.choice(("regular", "silver", "gold")),
        "reservations": [],
    }


def _draw_trip(rng: Random, user: Record) -> Record:
    """A reservation, whose id is added to the user's."""
    key = "".join(rng.choices(string.ascii_uppercase + string.digits, k=6))
    user["reservations"].append(key)
    cabin = rng.choice(list(_FARES))
    leg = leg_of(rng.choice(list(_schedule().values())), rng.choice(DATES), cabin)
    companions = [draw_passenger(rng)] if rng.random() < 0.3 else []
    passengers = [user["name"] | {"dob": user["dob"]}, *companions]
    paid_bags = rng.randint(0, 1)
    price = leg["price"] * len(passengers) + BAG_FEE * paid_bags
    return {
        "reservation_id": key,
        "user_id": user["user_id"],
        "origin": leg["origin"],
        "destination": leg["destination"],
        "flight_type": "one_way",
        "cabin": cabin,
        "flights": [leg],
        "passengers": passengers,
        "payment_history": [{"payment_id": method_of(user, "credit_card"), "amount": price}],
        "created_at": f"2024-05-{rng.randint(1, 14):02}T09:00:00",
        "total_baggages": paid_bags + rng.randint(0, 1),
        "nonfree_baggages": paid_bags,
        "insurance": "no",
        "status": None,
    }
