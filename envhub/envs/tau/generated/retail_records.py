"""The shop's generated database: one catalog, and new customers for each task."""

import itertools
from functools import cache
from random import Random

from envhub.envs.tau.domains.database import Record, Tables
from envhub.envs.tau.domains.retail import UNSET_IN_ORDER
from envhub.envs.tau.generated.drafts import (
    by_id,
    digits,
    draw_method,
    draw_stranger,
    method_of,
)

_COLORS = ("black", "green", "white")
_PRODUCTS = {
    "Blanket": (40, "material", ("wool", "fleece")),
    "Camping Stove": (70, "burners", ("one", "two")),
    "Desk Fan": (30, "power", ("USB", "mains")),
    "Frying Pan": (45, "diameter", ("10 inch", "12 inch")),
    "Helmet": (60, "size", ("small", "large")),
    "Rain Jacket": (90, "size", ("small", "large")),
    "Suitcase": (140, "shell", ("hard", "soft")),
    "Tent": (180, "capacity", ("2 people", "4 people")),
    "Thermos": (25, "volume", ("500 ml", "1 liter")),
    "Toaster": (35, "slots", ("two", "four")),
}
"""Each product's usual price, and the option that it has besides its color."""

_STATUSES = ("pending", "pending", "delivered", "processed")
_ITEMS_PER_ORDER = 2


def draw_tables(rng: Random, customer: Record) -> Tables:
    """A database of the customer and then a stranger. Neither has ordered a product twice."""
    users = [_draw_user(rng, profile) for profile in (customer, draw_stranger(rng, customer))]
    numbers = iter(rng.sample(range(10**6, 10**7), len(users) * len(_STATUSES)))
    orders = []
    for user in users:
        products = rng.sample(list(_catalog().values()), len(_STATUSES) * _ITEMS_PER_ORDER)
        for status in rng.sample(_STATUSES, len(_STATUSES)):
            items = [_draw_item(rng, products.pop()) for _ in range(_ITEMS_PER_ORDER)]
            user["orders"].append(f"#W{next(numbers)}")
            orders.append(_order(user["orders"][-1], user, items, status))
    return {
        "products": _catalog(),
        "users": by_id(users, "user_id"),
        "orders": by_id(orders, "order_id"),
    }


@cache
def _catalog() -> dict[str, Record]:
    rng = Random("catalog")
    products = []
    for name, (price, option, choices) in _PRODUCTS.items():
        variants = [
            {
                "item_id": digits(rng, 10),
                "options": {"color": color, option: choice},
                "available": rng.random() < 0.8,
                "price": round(price * rng.uniform(0.9, 1.1), 2),
            }
            for color, choice in itertools.product(_COLORS, choices)
        ]
        product_id = digits(rng, 10)
        products.append(
            {"name": name, "product_id": product_id, "variants": by_id(variants, "item_id")}
        )
    return by_id(products, "product_id")


def _draw_user(rng: Random, profile: Record) -> Record:
    methods = [
        draw_method(rng, "credit_card"),
        draw_method(rng, "paypal"),
        draw_method(rng, "gift_card", balance=float(rng.randint(400, 600))),
    ]
    return profile | {"payment_methods": by_id(methods, "id"), "orders": []}


def _draw_item(rng: Random, product: Record) -> Record:
    variant = rng.choice(list(product["variants"].values()))
    item = product | variant
    return {field: item[field] for field in ("name", "product_id", "item_id", "price", "options")}


def _order(order_id: str, user: Record, items: list[Record], status: str) -> Record:
    payment = {
        "transaction_type": "payment",
        "amount": round(sum(item["price"] for item in items), 2),
        "payment_method_id": method_of(user, "credit_card"),
    }
    return {
        "order_id": order_id,
        "user_id": user["user_id"],
        "address": user["address"],
        "items": items,
        "status": status,
        "fulfillments": [],
        "payment_history": [payment],
        **UNSET_IN_ORDER,
    }
