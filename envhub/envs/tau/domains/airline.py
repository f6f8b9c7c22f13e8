"""The airline's tools, which enforce no policy. Their docstrings are what the agent is told."""

from collections.abc import Sequence
from typing import Annotated, Literal

from annotated_types import Interval
from pydantic import BaseModel, Field
from pydantic.json_schema import WithJsonSchema

from envhub.envs.tau.domains.common import calculate, transfer_to_human_agents
from envhub.envs.tau.domains.database import Database, Record
from envhub.envs.tau.domains.flights import (
    departure,
    find_flight,
    get_flight_status,
    list_all_airports,
    search_direct_flight,
    search_onestop_flight,
)
from envhub.envs.tau.domains.toolset import Refused, found, require

NOW = "2024-05-15T15:00:00"
BAG_FEE = 50
INSURANCE_FEE = 30
_LEG_FIELDS = ("flight_number", "origin", "destination", "date", "price")

_MAX_HISTORY = 1_000  # each cancellation doubles it, so a looping agent would fill the memory
_NEW_RESERVATIONS = ("HATHAT", "HATHAU", "HATHAV")
_NEW_CERTIFICATES = ("certificate_3221322", "certificate_3221323", "certificate_3221324")

Cabin = Literal["business", "economy", "basic_economy"]
Whole = Annotated[int, Interval(gt=-(2**53), lt=2**53), WithJsonSchema({"type": "integer"})]
"""An integer that a float can hold, as it is added to balances."""


class FlightInfo(BaseModel):
    flight_number: str
    date: str = Field(description="As YYYY-MM-DD.")


class Passenger(BaseModel):
    first_name: str
    last_name: str
    dob: str = Field(description="The date of birth, as YYYY-MM-DD.")


class Payment(BaseModel):
    payment_id: str
    amount: Whole = Field(description="In dollars.")


def book_reservation(
    db: Database,
    user_id: str,
    origin: str,
    destination: str,
    flight_type: Literal["round_trip", "one_way"],
    cabin: Cabin,
    flights: list[FlightInfo],
    passengers: list[Passenger],
    payment_methods: list[Payment],
    total_baggages: Whole,
    nonfree_baggages: Whole,
    insurance: Literal["yes", "no"],
) -> Record:
    """Book a trip.

    Args:
        origin: An airport's code, as in 'BOS'.
        destination: An airport's code.
        flights: Every flight of the trip, in order.
        payment_methods: What each of the customer's methods pays. The sum must be the total price.
        total_baggages: How many bags are checked.
        nonfree_baggages: How many of those are paid for.
    """
    methods = get_user_details(db, user_id)["payment_methods"]
    free_ids = [key for key in _NEW_RESERVATIONS if not db.get("reservations", key)]
    require(free_ids, "Too many reservations")
    party = len(passengers)
    legs = [_new_leg(db, flight, cabin, party) for flight in flights]
    price = _fares(legs) * party + BAG_FEE * nonfree_baggages
    price += INSURANCE_FEE * party if insurance == "yes" else 0
    _check_payments(methods, payment_methods, price)

    user = db.edit("users", user_id)
    for payment in payment_methods:
        _spend(user["payment_methods"], payment)
    for leg in legs:
        day = db.edit("flights", leg["flight_number"])["dates"][leg["date"]]
        day["available_seats"][cabin] -= party
    reservation = {
        "reservation_id": free_ids[0],
        "user_id": user_id,
        "origin": origin,
        "destination": destination,
        "flight_type": flight_type,
        "cabin": cabin,
        "flights": legs,
        "passengers": [passenger.model_dump() for passenger in passengers],
        "payment_history": [payment.model_dump() for payment in payment_methods],
        "created_at": NOW,
        "total_baggages": total_baggages,
        "nonfree_baggages": nonfree_baggages,
        "insurance": insurance,
        "status": None,
    }
    db.put("reservations", free_ids[0], reservation)
    user["reservations"].append(free_ids[0])
    return reservation


def cancel_reservation(db: Database, reservation_id: str) -> Record:
    """Cancel a reservation."""
    reservation = _edit_reservation(db, reservation_id)
    history = reservation["payment_history"]
    require(len(history) <= _MAX_HISTORY, "Reservation has been cancelled too often")
    history += [payment | {"amount": -payment["amount"]} for payment in history]
    reservation["status"] = "cancelled"
    return reservation


def get_reservation_details(db: Database, reservation_id: str) -> Record:
    """Look up a reservation."""
    return found(db.get("reservations", reservation_id), f"Reservation {reservation_id} not found")


def get_user_details(db: Database, user_id: str) -> Record:
    """Look up a customer: the membership, payment methods and reservation ids."""
    return found(db.get("users", user_id), f"User {user_id} not found")


def send_certificate(db: Database, user_id: str, amount: Whole) -> str:
    """Give a customer a travel certificate for an amount in dollars."""
    methods = get_user_details(db, user_id)["payment_methods"]
    for key in _NEW_CERTIFICATES:
        if key not in methods:
            certificate = {"source": "certificate", "id": key, "amount": float(amount)}
            db.edit("users", user_id)["payment_methods"][key] = certificate
            return f"Certificate {key} added to user {user_id} with amount {amount}."
    raise Refused("Too many certificates")


def update_reservation_baggages(
    db: Database,
    reservation_id: str,
    total_baggages: Whole,
    nonfree_baggages: Whole,
    payment_id: str,
) -> Record:
    """Set how many bags a reservation has.

    Args:
        total_baggages: How many bags are checked from now on.
        nonfree_baggages: How many of those are paid for.
        payment_id: The customer's credit card or gift card that pays.
    """
    reservation = _edit_reservation(db, reservation_id)
    added = max(0, nonfree_baggages - reservation["nonfree_baggages"])
    _charge(db, reservation, payment_id, BAG_FEE * added)
    reservation.update(total_baggages=total_baggages, nonfree_baggages=nonfree_baggages)
    return reservation


def update_reservation_flights(
    db: Database, reservation_id: str, cabin: Cabin, flights: list[FlightInfo], payment_id: str
) -> Record:
    """Change the flights or the cabin of a reservation.

    Args:
        flights: Every flight of the trip from now on, also those that stay as they are.
        payment_id: The customer's credit card or gift card that pays or receives the difference.
    """
    reservation = _edit_reservation(db, reservation_id)
    party = len(reservation["passengers"])
    held = reservation["flights"] if cabin == reservation["cabin"] else []
    kept = {(leg["flight_number"], leg["date"]): leg for leg in reversed(held)}
    legs = [kept.get((f.flight_number, f.date)) or _new_leg(db, f, cabin, party) for f in flights]
    _charge(db, reservation, payment_id, (_fares(legs) - _fares(reservation["flights"])) * party)
    reservation.update(flights=legs, cabin=cabin)
    return reservation


def update_reservation_passengers(
    db: Database, reservation_id: str, passengers: list[Passenger]
) -> Record:
    """Replace the passengers of a reservation. Their number must stay the same."""
    reservation = _edit_reservation(db, reservation_id)
    is_as_many = len(passengers) == len(reservation["passengers"])
    require(is_as_many, "Number of passengers does not match")
    reservation["passengers"] = [passenger.model_dump() for passenger in passengers]
    return reservation


TOOLS = (
    book_reservation,
    calculate,
    cancel_reservation,
    get_reservation_details,
    get_user_details,
    list_all_airports,
    search_direct_flight,
    search_onestop_flight,
    send_certificate,
    transfer_to_human_agents,
    update_reservation_baggages,
    update_reservation_flights,
    update_reservation_passengers,
    get_flight_status,
)


def leg_of(flight: Record, date: str, cabin: str) -> Record:
    """A flight on one day at a cabin's fare, as a reservation lists it."""
    leg = flight | {"date": date, "price": flight["dates"][date]["prices"][cabin]}
    return {field: leg[field] for field in _LEG_FIELDS}


def _edit_reservation(db: Database, reservation_id: str) -> Record:
    get_reservation_details(db, reservation_id)
    return db.edit("reservations", reservation_id)


def _fares(legs: Sequence[Record]) -> int:
    return sum(leg["price"] for leg in legs)


def _new_leg(db: Database, wanted: FlightInfo, cabin: str, party: int) -> Record:
    number = wanted.flight_number
    day = departure(db, number, wanted.date)
    require(day["status"] == "available", f"Flight {number} not available on date {wanted.date}")
    require(day["available_seats"][cabin] >= party, f"Not enough seats on flight {number}")
    return leg_of(find_flight(db, number), wanted.date, cabin)


def _check_payments(methods: Record, payments: Sequence[Payment], price: int) -> None:
    for payment in payments:
        key = payment.payment_id
        method = found(methods.get(key), f"Payment method {key} not found")
        is_covered = method["source"] == "credit_card" or method["amount"] >= payment.amount
        require(is_covered, f"Not enough balance in payment method {key}")
    paid = sum(payment.amount for payment in payments)
    refusal = f"Payment amount does not add up, total price is {price}, but paid {paid}"
    require(paid == price, refusal)


def _spend(methods: Record, payment: Payment) -> None:
    """Debit a gift card, or use a certificate up, whatever is left on it."""
    key = payment.payment_id
    method = found(methods.get(key), f"Payment method {key} not found")
    if method["source"] == "gift_card":
        method["amount"] -= payment.amount
    elif method["source"] == "certificate":
        del methods[key]


def _charge(db: Database, reservation: Record, payment_id: str, amount: int) -> None:
    """Charge for a change of a reservation. A negative amount is a refund."""
    get_user_details(db, reservation["user_id"])
    methods = db.edit("users", reservation["user_id"])["payment_methods"]
    method = found(methods.get(payment_id), "Payment method not found")
    require(method["source"] != "certificate", "Certificate cannot be used to update reservation")
    if method["source"] == "gift_card":
        require(method["amount"] >= amount, "Gift card balance is not enough")
        method["amount"] -= amount
    if amount:
        reservation["payment_history"].append({"payment_id": payment_id, "amount": amount})
