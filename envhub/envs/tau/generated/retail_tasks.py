"""The shop's generated task types."""

from collections.abc import Sequence
from functools import partial
from random import Random
from typing import Any, NamedTuple, Self

from envhub.envs.tau.customer import Detail
from envhub.envs.tau.domains import retail
from envhub.envs.tau.domains.database import Record, Tables
from envhub.envs.tau.domains.toolset import ToolFunction
from envhub.envs.tau.generated.drafts import (
    Draft,
    TaskType,
    call,
    draw_address,
    method_of,
    payment_detail,
)
from envhub.tools.calls import Call

_EXCUSES = {
    "no longer needed": ("I don't need it anymore.", "It is no longer needed."),
    "ordered by mistake": ("I clicked on it by accident.", "It was ordered by mistake."),
}


class _Shopper(NamedTuple):
    """A customer with four orders. A task is about `order`."""

    user: Record
    orders: list[Record]
    order: Record

    @classmethod
    def of(cls, rng: Random, tables: Tables, status: str) -> Self:
        user = next(iter(tables["users"].values()))
        orders = [tables["orders"][key] for key in user["orders"]]
        return cls(user, orders, rng.choice([o for o in orders if o["status"] == status]))

    def draft(self, opening: str, *details: Detail, lookups: Sequence[Call], **rest: Any) -> Draft:
        email = self.user["email"]
        who = Detail("email", "What is your email address?", f"My email is {email}.")
        lookups = [call(retail.find_user_id_by_email, email=email), *lookups]
        return Draft(opening, (who, *details), lookups, **rest)

    @property
    def which(self) -> Detail:
        answer = f"The order id is {self.order['order_id']}."
        return Detail("order", "What is the order id?", answer)

    def look_up(self, *orders: Record) -> list[Call]:
        """The calls that read the customer's record, and those of some orders."""
        reads = [_on(order, retail.get_order_details) for order in orders]
        return [call(retail.get_user_details, user_id=self.user["user_id"]), *reads]


def _cancel(rng: Random, tables: Tables) -> Draft:
    shopper = _Shopper.of(rng, tables, "pending")
    reason, why = _draw_reason(rng)
    return shopper.draft(
        rng.choice(("I want to cancel an order.", "Please cancel something that I ordered.")),
        shopper.which,
        why,
        lookups=[],
        writes=[_on(shopper.order, retail.cancel_pending_order, reason=reason)],
    )


def _cancel_by_item(rng: Random, tables: Tables) -> Draft:
    shopper = _Shopper.of(rng, tables, "pending")
    order = shopper.order
    reason, why = _draw_reason(rng)
    answer = f"I lost the order id. It is the order with the {rng.choice(order['items'])['name']}."
    return shopper.draft(
        "Please cancel an order, and tell me the exact amount of the refund.",
        Detail("order", "Which order is it?", answer),
        why,
        lookups=shopper.look_up(*shopper.orders[: shopper.orders.index(order) + 1]),
        writes=[_on(order, retail.cancel_pending_order, reason=reason)],
        must_say=(f"{order['payment_history'][0]['amount']:g}",),
    )


def _cancel_all(rng: Random, tables: Tables) -> Draft:
    shopper = _Shopper.of(rng, tables, "pending")
    reason, why = _draw_reason(rng)
    pending = [order for order in shopper.orders if order["status"] == "pending"]
    return shopper.draft(
        "Please cancel every order of mine that can still be cancelled.",
        why,
        lookups=shopper.look_up(*shopper.orders),
        writes=[_on(order, retail.cancel_pending_order, reason=reason) for order in pending],
    )


def _order_address(rng: Random, tables: Tables) -> Draft:
    shopper = _Shopper.of(rng, tables, "pending")
    address, where = _draw_address(rng)
    return shopper.draft(
        rng.choice(("One order must go to another address.", "Can you redirect one order?")),
        shopper.which,
        where,
        lookups=[],
        writes=[_on(shopper.order, retail.modify_pending_order_address, **address)],
    )


def _user_address(rng: Random, tables: Tables) -> Draft:
    shopper = _Shopper.of(rng, tables, "pending")
    address, where = _draw_address(rng)
    return shopper.draft(
        "Please change the default address of my account, and leave my orders as they are.",
        where,
        lookups=[],
        writes=[call(retail.modify_user_address, user_id=shopper.user["user_id"], **address)],
    )


def _payment(rng: Random, tables: Tables) -> Draft:
    shopper = _Shopper.of(rng, tables, "pending")
    source = rng.choice(("paypal", "gift_card"))
    method = method_of(shopper.user, source)
    return shopper.draft(
        rng.choice(("I want to pay for an order in another way.", "I used the wrong card.")),
        shopper.which,
        payment_detail(source),
        lookups=shopper.look_up(),
        writes=[_on(shopper.order, retail.modify_pending_order_payment, payment_method_id=method)],
    )


def _return(rng: Random, tables: Tables) -> Draft:
    shopper = _Shopper.of(rng, tables, "delivered")
    order = shopper.order
    items = rng.sample(order["items"], rng.randint(1, len(order["items"])))
    names = " and the ".join(item["name"] for item in items)
    source = rng.choice(("credit_card", "gift_card"))
    arguments = {
        "item_ids": [item["item_id"] for item in items],
        "payment_method_id": method_of(shopper.user, source),
    }
    return shopper.draft(
        rng.choice(("I want to send something back.", "I would like to make a return.")),
        shopper.which,
        Detail("item", "Which items go back?", f"I am returning the {names}."),
        payment_detail(source),
        lookups=shopper.look_up(order),
        writes=[_on(order, retail.return_delivered_order_items, **arguments)],
    )


def _swap(
    status: str, tool: ToolFunction, opening: str, rng: Random, tables: Tables
) -> Draft | None:
    shopper = _Shopper.of(rng, tables, status)
    item = rng.choice(shopper.order["items"])
    variants = tables["products"][item["product_id"]]["variants"]
    variant = rng.choice(list(variants.values()))
    if not variant["available"] or variant["item_id"] == item["item_id"]:
        return None
    options = " and ".join(f"{name} {value}" for name, value in variant["options"].items())
    source = rng.choice(("credit_card", "paypal", "gift_card"))
    arguments = {
        "item_ids": [item["item_id"]],
        "new_item_ids": [variant["item_id"]],
        "payment_method_id": method_of(shopper.user, source),
    }
    product = call(retail.get_product_details, product_id=item["product_id"])
    return shopper.draft(
        opening,
        shopper.which,
        Detail("item", "Which item would you like?", f"I want the {item['name']} with {options}."),
        payment_detail(source),
        lookups=[*shopper.look_up(shopper.order), product],
        writes=[_on(shopper.order, tool, **arguments)],
    )


_CANCELLING = "A pending order can be cancelled. Ask for the reason."
_SWAPPING = "An item of a pending or delivered order can be replaced by another variant."
_FINDING = retail.find_user_id_by_email
_READING = (_FINDING, retail.get_user_details, retail.get_order_details)
_EXCHANGE = retail.exchange_delivered_order_items
_CHANGE = retail.modify_pending_order_items

TASK_TYPES = {
    "cancel": TaskType(_cancel, _CANCELLING, [_FINDING, retail.cancel_pending_order]),
    "cancel_by_item": TaskType(
        _cancel_by_item, _CANCELLING, [*_READING, retail.cancel_pending_order]
    ),
    "cancel_all": TaskType(_cancel_all, _CANCELLING, [*_READING, retail.cancel_pending_order]),
    "order_address": TaskType(
        _order_address,
        "The address of a pending order can be changed.",
        [_FINDING, retail.modify_pending_order_address],
    ),
    "user_address": TaskType(
        _user_address,
        "A customer's default address can be changed.",
        [_FINDING, retail.modify_user_address],
    ),
    "payment": TaskType(
        _payment,
        "A pending order can be paid with another of the customer's methods.",
        [_FINDING, retail.get_user_details, retail.modify_pending_order_payment],
    ),
    "return": TaskType(
        _return,
        "Items of a delivered order can be returned. Ask where the refund should go.",
        [*_READING, retail.return_delivered_order_items],
    ),
    "exchange": TaskType(
        partial(_swap, "delivered", _EXCHANGE, "I want to exchange something that has arrived."),
        _SWAPPING,
        [*_READING, retail.get_product_details, _EXCHANGE],
    ),
    "change_item": TaskType(
        partial(_swap, "pending", _CHANGE, "I want to change an item before it is shipped."),
        _SWAPPING,
        [*_READING, retail.get_product_details, _CHANGE],
    ),
}


def _on(order: Record, tool: ToolFunction, **arguments: Any) -> Call:
    return call(tool, order_id=order["order_id"], **arguments)


def _draw_reason(rng: Random) -> tuple[str, Detail]:
    reason = rng.choice(retail.REASONS)
    return reason, Detail("reason", "What is the reason?", rng.choice(_EXCUSES[reason]))


def _draw_address(rng: Random) -> tuple[Record, Detail]:
    address = draw_address(rng)
    answer = "The new address is {address1}, {address2}, {city}, {state} {zip}, {country}."
    return address, Detail("new address", "What is the new address?", answer.format(**address))
