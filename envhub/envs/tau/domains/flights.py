"""The airline's tools that read its schedule. Their docstrings are what the agent is told."""

from collections.abc import Iterator

from envhub.envs.tau.domains.database import Database, Record
from envhub.envs.tau.domains.toolset import found

AIRPORTS = {
    "SFO": "San Francisco",
    "JFK": "New York",
    "LAX": "Los Angeles",
    "ORD": "Chicago",
    "DFW": "Dallas",
    "DEN": "Denver",
    "SEA": "Seattle",
    "ATL": "Atlanta",
    "MIA": "Miami",
    "BOS": "Boston",
    "PHX": "Phoenix",
    "IAH": "Houston",
    "LAS": "Las Vegas",
    "MCO": "Orlando",
    "EWR": "Newark",
    "CLT": "Charlotte",
    "MSP": "Minneapolis",
    "DTW": "Detroit",
    "PHL": "Philadelphia",
    "LGA": "LaGuardia",
}


def list_all_airports(db: Database) -> list[Record]:
    """List the code and city of every airport."""
    return [{"iata": code, "city": city} for code, city in AIRPORTS.items()]


def search_direct_flight(db: Database, origin: str, destination: str, date: str) -> list[Record]:
    """Find the nonstop flights that can be booked, with their seats and fares.

    Args:
        origin: An airport's code, as in 'BOS'.
        destination: An airport's code.
        date: As YYYY-MM-DD.
    """
    return [offer for offer in _offers(db, origin, date) if offer["destination"] == destination]


def search_onestop_flight(
    db: Database, origin: str, destination: str, date: str
) -> list[list[Record]]:
    """Find the pairs of connecting flights that can be booked, with their seats and fares.

    Args:
        origin: An airport's code, as in 'BOS'.
        destination: An airport's code.
        date: The day of the first flight, as YYYY-MM-DD.
    """
    pairs = []
    for first in _offers(db, origin, date):
        arrival = first["scheduled_arrival_time_est"]
        # As in the original, the month is fixed, the day is not padded, and times compare as text.
        next_date = f"2024-05-{int(date[-2:]) + 1}" if "+1" in arrival else date
        pairs += [
            [first | {"date": date}, second | {"date": next_date}]
            for second in search_direct_flight(db, first["destination"], destination, next_date)
            if second["scheduled_departure_time_est"] >= arrival
        ]
    return pairs


def get_flight_status(db: Database, flight_number: str, date: str) -> str:
    """Look up the status of a flight on one day.

    Args:
        date: As YYYY-MM-DD.
    """
    return str(departure(db, flight_number, date)["status"])


def find_flight(db: Database, number: str) -> Record:
    return found(db.get("flights", number), f"Flight {number} not found")


def departure(db: Database, number: str, date: str) -> Record:
    """A flight on one day: its status and, if that is `available`, its seats and fares."""
    dates = find_flight(db, number)["dates"]
    return found(dates.get(date), f"Flight {number} not found on date {date}")


def _offers(db: Database, origin: str, date: str) -> Iterator[Record]:
    for flight in db.table("flights").values():
        day = flight["dates"].get(date) if flight["origin"] == origin else None
        if day and day["status"] == "available":
            yield {
                "flight_number": flight["flight_number"],
                "origin": origin,
                "destination": flight["destination"],
                "status": "available",
                "scheduled_departure_time_est": flight["scheduled_departure_time_est"],
                "scheduled_arrival_time_est": flight["scheduled_arrival_time_est"],
                "date": None,
                "available_seats": day["available_seats"],
                "prices": day["prices"],
            }
