"""The airline's generated task types."""

from random import Random
from typing import Any, NamedTuple, Self

from envhub.envs.tau.customer import Detail
from envhub.envs.tau.domains import airline, flights
from envhub.envs.tau.domains.database import Record, Tables
from envhub.envs.tau.domains.toolset import ToolFunction
from envhub.envs.tau.generated import airline_records as records
from envhub.envs.tau.generated.drafts import Draft, TaskType, call, method_of, payment_detail
from envhub.tools.calls import Call

_CERTIFICATES = {"a delayed flight": 50, "a lost bag": 100}


class _Traveler(NamedTuple):
    """A customer with three reservations. A task is about `trip`, which is any one of them."""

    user: Record
    trips: list[Record]
    trip: Record

    @classmethod
    def of(cls, rng: Random, tables: Tables) -> Self:
        user = next(iter(tables["users"].values()))
        trips = [tables["reservations"][key] for key in user["reservations"]]
        return cls(user, trips, rng.choice(trips))

    def draft(self, opening: str, *details: Detail, **rest: Any) -> Draft:
        user_id = self.user["user_id"]
        who = Detail("user", "What is your user id?", f"My user id is {user_id}.")
        return Draft(opening, (who, *details), **rest)

    @property
    def which(self) -> Detail:
        answer = f"The reservation id is {self.trip['reservation_id']}."
        return Detail("reservation", "What is the reservation id?", answer)

    def look_up_user(self) -> Call:
        return call(airline.get_user_details, user_id=self.user["user_id"])


def _cancel(rng: Random, tables: Tables) -> Draft:
    traveler = _Traveler.of(rng, tables)
    opening = rng.choice(
        ("I want to cancel a trip.", "Please cancel my flight.", "I need to cancel a booking.")
    )
    writes = [_on(traveler.trip, airline.cancel_reservation)]
    return traveler.draft(opening, traveler.which, lookups=[], writes=writes)


def _refund(rng: Random, tables: Tables) -> Draft:
    traveler = _Traveler.of(rng, tables)
    return traveler.draft(
        "Please cancel a trip, and tell me how much money I get back.",
        traveler.which,
        lookups=[],
        writes=[_on(traveler.trip, airline.cancel_reservation)],
        must_say=(str(traveler.trip["payment_history"][0]["amount"]),),
    )


def _certificate(rng: Random, tables: Tables) -> Draft:
    traveler = _Traveler.of(rng, tables)
    trouble, amount = rng.choice(list(_CERTIFICATES.items()))
    return traveler.draft(
        rng.choice(("I would like compensation.", "I want a certificate for a bad trip.")),
        Detail("happen", "What happened?", f"The problem was {trouble}."),
        lookups=[],
        writes=[call(airline.send_certificate, user_id=traveler.user["user_id"], amount=amount)],
    )


def _bags(rng: Random, tables: Tables) -> Draft:
    traveler = _Traveler.of(rng, tables)
    trip = traveler.trip
    added = rng.randint(1, 3)
    source = rng.choice(("credit_card", "gift_card"))
    change = {field: trip[field] + added for field in ("total_baggages", "nonfree_baggages")}
    payment_id = method_of(traveler.user, source)
    return traveler.draft(
        rng.choice(("I need to check more bags.", "I want to add luggage to a trip.")),
        traveler.which,
        Detail("many", "How many bags shall I add?", f"Please add {added}."),
        payment_detail(source),
        lookups=[traveler.look_up_user(), _on(trip, airline.get_reservation_details)],
        writes=[_on(trip, airline.update_reservation_baggages, **change, payment_id=payment_id)],
    )


def _passenger(rng: Random, tables: Tables) -> Draft | None:
    traveler = _Traveler.of(rng, tables)
    trip = traveler.trip
    *others, leaving = trip["passengers"]
    joining = records.draw_passenger(rng)
    if len({_name(person) for person in (*others, leaving, joining)}) < len(others) + 2:
        return None
    answer = f"{_name(joining)}, born {joining['dob']}, takes the place of {_name(leaving)}."
    return traveler.draft(
        "Somebody else will travel on one of my bookings.",
        traveler.which,
        Detail("passenger", "Who is the new passenger?", answer),
        lookups=[_on(trip, airline.get_reservation_details)],
        writes=[_on(trip, airline.update_reservation_passengers, passengers=[*others, joining])],
    )


def _change_date(rng: Random, tables: Tables) -> Draft | None:
    traveler = _Traveler.of(rng, tables)
    trip = traveler.trip
    date = rng.choice([date for date in records.DATES if date != trip["flights"][0]["date"]])
    route = {"origin": trip["origin"], "destination": trip["destination"]}
    leg = records.cheapest_leg(route, date, trip["cabin"])
    if not leg or trip["cabin"] == "basic_economy":
        return None
    source = rng.choice(("credit_card", "gift_card"))
    return traveler.draft(
        rng.choice(("I have to fly on another day.", "I want to move a trip.")),
        traveler.which,
        Detail("date", "What is the new date?", f"Take the cheapest nonstop flight on {date}."),
        payment_detail(source),
        lookups=[
            traveler.look_up_user(),
            _on(trip, airline.get_reservation_details),
            call(flights.search_direct_flight, **route, date=date),
        ],
        writes=[_rebooking(trip, trip["cabin"], leg, method_of(traveler.user, source))],
    )


def _upgrade_all(rng: Random, tables: Tables) -> Draft | None:
    traveler = _Traveler.of(rng, tables)
    cabins = {trip["cabin"] for trip in traveler.trips}
    if not cabins >= {"economy", "basic_economy"}:
        return None
    card = method_of(traveler.user, "credit_card")
    reads = [_on(trip, airline.get_reservation_details) for trip in traveler.trips]
    allowed = [trip for trip in traveler.trips if trip["cabin"] == "economy"]
    return traveler.draft(
        "Please move all my trips to business class.",
        payment_detail("credit_card"),
        lookups=[traveler.look_up_user(), *reads],
        writes=[_rebooking(trip, "business", trip["flights"][0], card) for trip in allowed],
    )


def _book(rng: Random, tables: Tables) -> Draft | None:
    traveler = _Traveler.of(rng, tables)
    user = traveler.user
    origin, destination = rng.sample(records.AIRPORTS, 2)
    route = {"origin": origin, "destination": destination}
    date = rng.choice(records.DATES)
    cabin = rng.choice(("economy", "business"))
    leg = records.cheapest_leg(route, date, cabin)
    if not leg:
        return None
    source = rng.choice(("credit_card", "gift_card"))
    booking = call(
        airline.book_reservation,
        user_id=user["user_id"],
        **route,
        flight_type="one_way",
        cabin=cabin,
        flights=[{"flight_number": leg["flight_number"], "date": date}],
        passengers=[user["name"] | {"dob": user["dob"]}],
        payment_methods=[{"payment_id": method_of(user, source), "amount": leg["price"]}],
        total_baggages=0,
        nonfree_baggages=0,
        insurance="no",
    )
    wish = f"The cheapest nonstop in {cabin}, just for me, with no bags and no insurance."
    return traveler.draft(
        rng.choice(("I want to book a flight.", "I need a ticket.")),
        Detail("where", "Where and when?", f"One way from {origin} to {destination} on {date}."),
        Detail("cabin", "Which cabin would you like?", wish),
        payment_detail(source),
        lookups=[traveler.look_up_user(), call(flights.search_direct_flight, **route, date=date)],
        writes=[booking],
    )


_CANCELLING = "Cancel a reservation when its owner asks."
_CHANGING = "A reservation in basic economy can't change its flights or its cabin."
_READING = (airline.get_user_details, airline.get_reservation_details)

TASK_TYPES = {
    "cancel": TaskType(_cancel, _CANCELLING, [airline.cancel_reservation]),
    "refund": TaskType(_refund, _CANCELLING, [airline.cancel_reservation]),
    "certificate": TaskType(
        _certificate,
        "Send a certificate of 50 dollars for a delayed flight, or of 100 for a lost bag.",
        [airline.send_certificate],
    ),
    "bags": TaskType(
        _bags,
        "Every bag that is added to a reservation is a paid bag.",
        [*_READING, airline.update_reservation_baggages],
    ),
    "passenger": TaskType(
        _passenger,
        "When a passenger is replaced, the passengers keep their order.",
        [airline.get_reservation_details, airline.update_reservation_passengers],
    ),
    "change_date": TaskType(
        _change_date,
        _CHANGING,
        [*_READING, flights.search_direct_flight, airline.update_reservation_flights],
    ),
    "upgrade_all": TaskType(
        _upgrade_all, _CHANGING, [*_READING, airline.update_reservation_flights]
    ),
    "book": TaskType(
        _book,
        "A new booking costs its fares.",
        [airline.get_user_details, flights.search_direct_flight, airline.book_reservation],
    ),
}


def _on(trip: Record, tool: ToolFunction, **arguments: Any) -> Call:
    return call(tool, reservation_id=trip["reservation_id"], **arguments)


def _rebooking(trip: Record, cabin: str, leg: Record, payment_id: str) -> Call:
    legs = [{"flight_number": leg["flight_number"], "date": leg["date"]}]
    tool = airline.update_reservation_flights
    return _on(trip, tool, cabin=cabin, flights=legs, payment_id=payment_id)


def _name(person: Record) -> str:
    return f"{person['first_name']} {person['last_name']}"
