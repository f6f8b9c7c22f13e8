"""What the recorded episodes do not reach."""

import json
from random import Random

import pytest

from envhub.envs.tau.domains import TOOLS
from envhub.envs.tau.domains.database import Database
from envhub.envs.tau.domains.toolset import Toolset
from envhub.envs.tau.generated import airline_records, retail_records
from envhub.tools import Call
from tests.support.tau import tables_of


class Desk:
    """A domain's tools, on a generated database."""

    def __init__(self, domain, tables):
        self.toolset = Toolset(TOOLS[domain])
        self.db = Database(tables)
        self.user = next(iter(tables["users"].values()))
        self.methods = {own["source"]: key for key, own in self.user["payment_methods"].items()}

    def __call__(self, name, **arguments):
        outcome = self.toolset.call(Call(name, arguments), self.db)
        self.db = outcome.db
        return outcome.finished.result


@pytest.fixture
def shop():
    return Desk("retail", tables_of(retail_records))


@pytest.fixture
def airline():
    return Desk("airline", tables_of(airline_records))


def test_a_fork_leaves_the_database_and_its_tables_as_they_were():
    tables = {"users": {"a": {"points": [100]}}}
    first = Database(tables).fork()
    first.edit("users", "a")["points"].append(1)
    second = first.fork()
    second.edit("users", "a")["points"].append(2)
    second.put("users", "b", {"points": []})
    assert tables == {"users": {"a": {"points": [100]}}}
    assert first.table("users") == {"a": {"points": [100, 1]}}
    assert second.table("users") == {"a": {"points": [100, 1, 2]}, "b": {"points": []}}


@pytest.mark.parametrize(
    ("record", "is_equal"),
    [
        ({"y": [1, 2], "x": 100}, True),
        ({"x": 100.0, "y": [1, 2]}, False),
        ({"x": 100, "y": [2, 1]}, False),
    ],
)
def test_databases_compare_as_their_json_does(record, is_equal):
    start = Database({"users": {"a": {"x": 100, "y": [1, 2]}}})
    changed = start.fork()
    changed.put("users", "a", record)
    assert changed.equals(start) == start.equals(changed) == is_equal


def test_the_calculator_agrees_with_python(shop):
    rng = Random(0)

    def expression(depth):
        if not depth:
            return rng.choice([str(rng.randint(1, 99)), f"-{rng.uniform(1, 500):.3f}"])
        return f"({expression(depth - 1)} {rng.choice(['+', '-', '*', '/'])} {expression(0)})"

    for _ in range(300):
        text = expression(rng.randint(0, 4))
        assert shop("calculate", expression=text) == str(round(float(eval(text)), 2))


@pytest.mark.parametrize(
    "text",
    ["9**9**9", "2.0**9999", "", "()", "...", "2(3)", "(-1)**.5", "(" * 400, "-" * 999, "1" * 1001],
    ids=lambda text: text[:10],
)
def test_the_calculator_refuses_what_is_too_large_or_no_number(shop, text):
    assert shop("calculate", expression=text).startswith("Error: ")


@pytest.mark.parametrize(
    ("status", "tool", "dot"),
    [
        ("pending", "modify_pending_order_items", ""),
        ("delivered", "exchange_delivered_order_items", "."),
    ],
)
def test_a_swap_needs_a_variant_of_the_same_product_for_each_item(shop, status, tool, dot):
    order = next(order for order in shop.db.table("orders").values() if order["status"] == status)
    first, second = (item["item_id"] for item in order["items"])
    given = {"order_id": order["order_id"], "payment_method_id": shop.methods["paypal"]}
    uneven = f"Error: The number of items to be exchanged should match{dot}"
    assert shop(tool, **given, item_ids=[first], new_item_ids=[]) == uneven
    assert shop(tool, **given, item_ids=[first], new_item_ids=[second]).endswith(
        "Variant not found"
    )


def test_wrong_arguments_are_named(shop):
    assert "order_id: Field required" in shop("get_order_details", id="#W1")
    assert "db: Extra inputs" in shop("list_all_product_types", db=1)


def booking(airline, **changes):
    leg = airline.db.get("reservations", airline.user["reservations"][0])["flights"][0]
    fare = airline.db.get("flights", leg["flight_number"])["dates"][leg["date"]]["prices"]
    arguments = {
        "user_id": airline.user["user_id"],
        "origin": leg["origin"],
        "destination": leg["destination"],
        "flight_type": "one_way",
        "cabin": "economy",
        "flights": [leg],  # with more keys than are needed, as models often send it
        "passengers": [{"first_name": "A", "last_name": "B", "dob": "2000-01-01"}],
        "payment_methods": [
            {"payment_id": airline.methods["gift_card"], "amount": fare["economy"]}
        ],
        "total_baggages": 0,
        "nonfree_baggages": 0,
        "insurance": "no",
    }
    return airline("book_reservation", **arguments | changes)


def test_there_are_three_new_reservations_at_most(airline):
    ids = [json.loads(booking(airline))["reservation_id"] for _ in range(3)]
    assert ids == ["HATHAT", "HATHAU", "HATHAV"]
    assert booking(airline) == "Error: Too many reservations"


def test_a_number_that_no_float_holds_is_refused(airline):
    result = airline("send_certificate", user_id=airline.user["user_id"], amount=10**400)
    assert result.startswith("Error: wrong arguments")


def test_cancelling_in_a_loop_does_not_fill_the_memory(airline):
    reservation = airline.user["reservations"][0]
    results = [airline("cancel_reservation", reservation_id=reservation) for _ in range(14)]
    assert results[-1] == "Error: Reservation has been cancelled too often"
