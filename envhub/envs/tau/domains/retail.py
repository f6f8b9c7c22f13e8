"""The shop's tools. Their docstrings are what the agent is told."""

import json
from collections import Counter
from collections.abc import Sequence

from envhub.envs.tau.domains.common import calculate, transfer_to_human_agents
from envhub.envs.tau.domains.database import Database, Record
from envhub.envs.tau.domains.toolset import Refused, found, require

UNSET_IN_ORDER = dict.fromkeys(
    (
        "cancel_reason",
        "exchange_items",
        "exchange_new_items",
        "exchange_payment_method_id",
        "exchange_price_difference",
        "return_items",
        "return_payment_method_id",
    )
)
"""The fields that end every order, and are null until a tool sets them."""

REASONS = ("no longer needed", "ordered by mistake")


def cancel_pending_order(db: Database, order_id: str, reason: str) -> Record:
    """Cancel an order whose status is 'pending', and refund it.

    Args:
        order_id: With its '#', as in '#W1234567'.
        reason: Either 'no longer needed' or 'ordered by mistake'.
    """
    order = _edit_order(db, order_id)
    require(order["status"] == "pending", "Non-pending order cannot be cancelled")
    require(reason in REASONS, "Invalid reason")
    for entry in list(order["payment_history"]):  # the original refunds earlier refunds too
        _transact(db, order, "refund", entry["amount"], entry["payment_method_id"])
    order.update(status="cancelled", cancel_reason=reason)
    return order


def exchange_delivered_order_items(
    db: Database,
    order_id: str,
    item_ids: list[str],
    new_item_ids: list[str],
    payment_method_id: str,
) -> Record:
    """Exchange items of a delivered order for other variants of the same products.

    An order can have only one exchange or return.

    Args:
        order_id: With its '#', as in '#W1234567'.
        item_ids: The items to send back. List an id once for each piece.
        new_item_ids: The replacement for each of those, in the same order.
        payment_method_id: The customer's method that pays or receives the difference.
    """
    order = _edit_order(db, order_id)
    require(order["status"] == "delivered", "Non-delivered order cannot be exchanged")
    _require_items(order, item_ids, "Number of {} not found.")
    require(len(item_ids) == len(new_item_ids), "The number of items to be exchanged should match.")
    difference: float = 0
    for old, new in zip(item_ids, new_item_ids, strict=True):
        item = _item(order, old)
        difference += _replacement(db, item, new)["price"] - item["price"]
    difference = round(difference, 2)
    refusal = "Insufficient gift card balance to pay for the price difference"
    require(_covers(_method(db, order, payment_method_id), difference), refusal)
    order.update(
        status="exchange requested",
        exchange_items=sorted(item_ids),
        exchange_new_items=sorted(new_item_ids),
        exchange_payment_method_id=payment_method_id,
        exchange_price_difference=difference,
    )
    return order


def find_user_id_by_name_zip(db: Database, first_name: str, last_name: str, zip: str) -> str:
    """Find a customer's user id by name and zip code, if the email address is not known."""
    wanted = (first_name.lower(), last_name.lower(), zip)
    for user_id, user in db.table("users").items():
        names = (user["name"][part].lower() for part in ("first_name", "last_name"))
        if (*names, user["address"]["zip"]) == wanted:
            return user_id
    raise Refused("User not found")


def find_user_id_by_email(db: Database, email: str) -> str:
    """Find a customer's user id by email address."""
    for user_id, user in db.table("users").items():
        if user["email"].lower() == email.lower():
            return user_id
    raise Refused("User not found")


def get_order_details(db: Database, order_id: str) -> Record:
    """Look up an order: its status, items, address and payments.

    Args:
        order_id: With its '#', as in '#W1234567'.
    """
    return found(db.get("orders", order_id), "Order not found")


def get_product_details(db: Database, product_id: str) -> Record:
    """Look up a product and all its variants. A product id is not an item id."""
    return found(db.get("products", product_id), "Product not found")


def get_item_details(db: Database, item_id: str) -> Record:
    """Look up one variant of a product: its options, price and availability."""
    variants = (product["variants"] for product in db.table("products").values())
    return found(next((own[item_id] for own in variants if item_id in own), None), "Item not found")


def get_user_details(db: Database, user_id: str) -> Record:
    """Look up a customer: the address, payment methods and order ids."""
    return found(db.get("users", user_id), "User not found")


def list_all_product_types(db: Database) -> str:
    """List the name and id of every product."""
    products = db.table("products").values()
    return json.dumps({p["name"]: p["product_id"] for p in products}, sort_keys=True)


def modify_pending_order_address(
    db: Database,
    order_id: str,
    address1: str,
    address2: str,
    city: str,
    state: str,
    country: str,
    zip: str,
) -> Record:
    """Change the address to which a pending order is sent.

    Args:
        order_id: With its '#', as in '#W1234567'.
        address1: The number and street.
        address2: The apartment or suite, or ''.
        state: Two letters, as in 'OR'.
        country: As in 'USA'.
    """
    order = _edit_order(db, order_id)
    require("pending" in order["status"], "Non-pending order cannot be modified")
    order["address"] = _address(address1, address2, city, country, state, zip)
    return order


def modify_pending_order_items(
    db: Database,
    order_id: str,
    item_ids: list[str],
    new_item_ids: list[str],
    payment_method_id: str,
) -> Record:
    """Replace items of a pending order with other variants of the same products.

    This works only once for an order.

    Args:
        order_id: With its '#', as in '#W1234567'.
        item_ids: The items to replace. List an id once for each piece.
        new_item_ids: The replacement for each of those, in the same order.
        payment_method_id: The customer's method that pays or receives the difference.
    """
    order = _edit_order(db, order_id)
    require(order["status"] == "pending", "Non-pending order cannot be modified")
    _require_items(order, item_ids, "{} not found")
    require(len(item_ids) == len(new_item_ids), "The number of items to be exchanged should match")
    difference = 0.0
    for old, new in zip(item_ids, new_item_ids, strict=True):
        require(old != new, "The new item id should be different from the old item id")
        item = _item(order, old)
        variant = _replacement(db, item, new)
        difference += variant["price"] - item["price"]
    refusal = "Insufficient gift card balance to pay for the new item"
    require(_covers(_method(db, order, payment_method_id), difference), refusal)
    kind = "payment" if difference > 0 else "refund"
    _transact(db, order, kind, abs(difference), payment_method_id)
    for old, new in zip(item_ids, new_item_ids, strict=True):
        # Every item gets the last variant's price and options. Official scores rest on this bug.
        _item(order, old).update(item_id=new, price=variant["price"], options=variant["options"])
    order["status"] = "pending (item modified)"
    return order


def modify_pending_order_payment(db: Database, order_id: str, payment_method_id: str) -> Record:
    """Pay for a pending order with another of the customer's methods, and refund the first.

    Args:
        order_id: With its '#', as in '#W1234567'.
    """
    order = _edit_order(db, order_id)
    require("pending" in order["status"], "Non-pending order cannot be modified")
    method = _method(db, order, payment_method_id)
    kinds = [entry["transaction_type"] for entry in order["payment_history"]]
    require(kinds == ["payment"], "There should be exactly one payment for a pending order")
    paid = order["payment_history"][0]
    refusal = "The new payment method should be different from the current one"
    require(paid["payment_method_id"] != payment_method_id, refusal)
    require(_covers(method, paid["amount"]), "Insufficient gift card balance to pay for the order")
    _transact(db, order, "payment", paid["amount"], payment_method_id)
    _transact(db, order, "refund", paid["amount"], paid["payment_method_id"])
    return order


def modify_user_address(
    db: Database,
    user_id: str,
    address1: str,
    address2: str,
    city: str,
    state: str,
    country: str,
    zip: str,
) -> Record:
    """Change a customer's default address. Existing orders keep theirs.

    Args:
        address1: The number and street.
        address2: The apartment or suite, or ''.
        state: Two letters, as in 'OR'.
        country: As in 'USA'.
    """
    get_user_details(db, user_id)
    user = db.edit("users", user_id)
    user["address"] = _address(address1, address2, city, country, state, zip)
    return user


def return_delivered_order_items(
    db: Database, order_id: str, item_ids: list[str], payment_method_id: str
) -> Record:
    """Start the return of items of a delivered order.

    An order can have only one exchange or return.

    Args:
        order_id: With its '#', as in '#W1234567'.
        item_ids: The items to send back. List an id once for each piece.
        payment_method_id: Where the refund goes: the method that paid, or a gift card.
    """
    order = _edit_order(db, order_id)
    require(order["status"] == "delivered", "Non-delivered order cannot be returned")
    is_gift_card = _method(db, order, payment_method_id)["source"] == "gift_card"
    is_original = payment_method_id == order["payment_history"][0]["payment_method_id"]
    require(is_gift_card or is_original, "Payment method should be the original payment method")
    _require_items(order, item_ids, "Some item not found")
    order.update(
        status="return requested",
        return_items=sorted(item_ids),
        return_payment_method_id=payment_method_id,
    )
    return order


TOOLS = (
    calculate,
    cancel_pending_order,
    exchange_delivered_order_items,
    find_user_id_by_name_zip,
    find_user_id_by_email,
    get_order_details,
    get_product_details,
    get_item_details,
    get_user_details,
    list_all_product_types,
    modify_pending_order_address,
    modify_pending_order_items,
    modify_pending_order_payment,
    modify_user_address,
    return_delivered_order_items,
    transfer_to_human_agents,
)


def _edit_order(db: Database, order_id: str) -> Record:
    get_order_details(db, order_id)
    return db.edit("orders", order_id)


def _address(*parts: str) -> Record:
    keys = ("address1", "address2", "city", "country", "state", "zip")
    return dict(zip(keys, parts, strict=True))


def _method(db: Database, order: Record, method_id: str) -> Record:
    methods = get_user_details(db, order["user_id"])["payment_methods"]
    return found(methods.get(method_id), "Payment method not found")


def _covers(method: Record, amount: float) -> bool:
    return bool(method["source"] != "gift_card" or method["balance"] >= amount)


def _transact(db: Database, order: Record, kind: str, amount: float, method_id: str) -> None:
    """Add a payment or a refund to the order's history, and move a gift card's balance."""
    entry = {"transaction_type": kind, "amount": amount, "payment_method_id": method_id}
    order["payment_history"].append(entry)
    if _method(db, order, method_id)["source"] == "gift_card":
        card = db.edit("users", order["user_id"])["payment_methods"][method_id]
        card["balance"] = round(card["balance"] + (amount if kind == "refund" else -amount), 2)


def _require_items(order: Record, item_ids: Sequence[str], refusal: str) -> None:
    held = Counter(item["item_id"] for item in order["items"])
    for item_id, count in Counter(item_ids).items():
        require(count <= held[item_id], refusal.format(item_id))


def _item(order: Record, item_id: str) -> Record:
    items: list[Record] = order["items"]
    return next(item for item in items if item["item_id"] == item_id)


def _replacement(db: Database, item: Record, new_id: str) -> Record:
    variants = get_product_details(db, item["product_id"])["variants"]
    variant = found(variants.get(new_id), "Variant not found")
    require(variant["available"], f"New item {new_id} not found or available")
    return variant
