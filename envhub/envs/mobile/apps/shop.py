"""Shop: a catalog, a cart and orders. A canceled order stays on the list."""

from collections.abc import Iterable

from envhub.envs.mobile.apps.app import App, Route
from envhub.envs.mobile.content.data import Data, Difference, differences
from envhub.envs.mobile.content.tables import Record
from envhub.envs.mobile.content.words import COLOURS, DELIVERIES, PRODUCTS
from envhub.envs.mobile.state import AppPage, Phone, View, Widget
from envhub.envs.mobile.widgets import SEARCH, button, choice, dialog, icon, searched, strip

_OPTIONS = {"Colour": COLOURS, "Quantity": tuple("12345")}
_VARIANT = ("product", "Colour")


def total_of(lines: Iterable[Record], data: Data) -> int:
    return sum(data["products"][line["product"]]["price"] * int(line["Quantity"]) for line in lines)


def order_of(line: Record, delivery: str) -> Record:
    return {**line, "Delivery": delivery, "status": "Placed"}


def with_checkout(data: Data, delivery: str) -> Data:
    """`data` with the cart emptied, and an order for each of its lines."""
    lines = data["cart"]
    for line in lines.values():
        data = data.add("orders", order_of(line, delivery))
    return data.remove("cart", *lines)


def _line_like(line: Record, data: Data) -> str | None:
    """The key of the cart's one line for that product in that colour."""
    lines = data["cart"].items()
    return next((k for k, old in lines if all(old[n] == line[n] for n in _VARIANT)), None)


def _with_line(data: Data, line: Record) -> Data:
    if (key := _line_like(line, data)) is None:
        return data.add("cart", line)
    quantity = int(data["cart"][key]["Quantity"]) + int(line["Quantity"])
    return data.put("cart", key, Quantity=str(quantity))


def _products(phone: Phone, category: str = "") -> list[Widget]:
    return [
        Widget("row", name, f"${product['price']}", "avatar", AppPage(_product, (name,)))
        for name, product in phone.data["products"].items()
        if category in ("", product["category"])
    ]


def _line(line: Record, *more: str) -> Widget:
    detail = ", ".join((line["Colour"], f"quantity {line['Quantity']}", *more))
    return Widget("row", line["product"], detail, icon="avatar")


def _main(phone: Phone) -> View:
    if phone.frame.draft.get(SEARCH, "").strip():
        rows = _products(phone)
    else:
        rows = [
            Widget("row", name, icon="shop", opens=AppPage(_category, (name,)))
            for name in phone.appearance.arranged([*PRODUCTS])
        ]
    actions = icon("box", "Orders", opens=_ORDERS), icon("cart", "Cart", opens=_CART)
    return View("Shop", searched(phone, rows), actions)


def _category(phone: Phone, name: str) -> View:
    return View(name, _products(phone, name))


def _product(phone: Phone, name: str) -> View:
    rows = [choice(phone, option, values, values[0]) for option, values in _OPTIONS.items()]
    line = {"product": name} | {row.key: row.value for row in rows}
    delivery = choice(phone, "Delivery", DELIVERIES, DELIVERIES[0])

    def buy(p: Phone) -> Phone:
        data = p.data.add("orders", order_of(line, delivery.value))
        return p.back().with_data(data, "Order placed")

    add = button("Add to cart", lambda p: p.with_data(_with_line(p.data, line), "Added to cart"))
    hero = Widget("hero", name, f"${phone.data['products'][name]['price']}", icon="avatar")
    return View("Product", [hero, *rows, delivery], footer=strip(add, button("Buy now", buy)))


def _cart(phone: Phone) -> View:
    def row(key: str, line: Record) -> Widget:
        label = f"Remove {line['product']}"
        remove = icon("bin", label, lambda p: p.with_data(p.data.remove("cart", key)))
        return _line(line)._replace(children=(remove._replace(key=f"remove {key}"),))

    if not (lines := phone.data["cart"]):
        return View("Cart", [Widget("text", "Your cart is empty")])
    total = Widget("row", "Total", f"${total_of(lines.values(), phone.data)}")
    rows = [*(row(*item) for item in lines.items()), total]
    return View("Cart", rows, footer=button("Check out", opens=_CHECKOUT))


def _checkout(phone: Phone) -> View:
    delivery = choice(phone, "Delivery", DELIVERIES, DELIVERIES[0])

    def order(p: Phone) -> Phone:
        return p.back(2).with_data(with_checkout(p.data, delivery.value), "Order placed")

    rows = [delivery, *map(_line, phone.data["cart"].values())]
    return View("Checkout", rows, footer=button("Place order", order))


def _orders(phone: Phone) -> View:
    def row(key: str, order: Record) -> Widget:
        cancel = icon("close", f"Cancel {order['product']}", opens=AppPage(_cancelling, (key,)))
        line = _line(order, order["status"])
        return line._replace(children=[cancel]) if order["status"] == "Placed" else line

    return View("Orders", [row(*item) for item in reversed([*phone.data["orders"].items()])])


def _cancelling(phone: Phone, key: str) -> View:
    def cancel(p: Phone) -> Phone:
        data = p.data.put("orders", key, status="Cancelled")
        return p.back().with_data(data, "Order cancelled")

    buttons = strip(button("Keep it", Phone.back), button("Cancel order", cancel))
    view = dialog("Cancel this order?", [_line(phone.data["orders"][key])])
    return view._replace(footer=buttons)


def pages_to_category(name: str) -> tuple[AppPage, AppPage]:
    return _MAIN, AppPage(_category, (name,))


def pages_to(name: str, data: Data) -> tuple[AppPage, ...]:
    return *pages_to_category(data["products"][name]["category"]), AppPage(_product, (name,))


def _route(difference: Difference, data: Data, goal: Data) -> Route | None:
    table, key, old, new = difference
    if table == "cart":
        wrong = key if old else _line_like(new, data)
        if wrong:
            return Route(CART_PAGES, f"remove {wrong}")
        return Route(pages_to(new["product"], data), "Add to cart", new)
    if old:
        if difference.fields != ["status"] or old["status"] != "Placed":
            return None
        return Route((_MAIN, _ORDERS, AppPage(_cancelling, (key,))), "Cancel order")
    in_cart = [order_of(line, new["Delivery"]) for line in data["cart"].values()]
    if not goal["cart"] and in_cart == [d.new for d in differences(data, goal, "orders")]:
        return Route((*CART_PAGES, _CHECKOUT), "Place order", new)
    return Route(pages_to(new["product"], data), "Buy now", new)


_MAIN = AppPage(_main)
_CART = AppPage(_cart)
_CHECKOUT = AppPage(_checkout)
_ORDERS = AppPage(_orders)
CART_PAGES = (_MAIN, _CART)
APP = App("Shop", _MAIN, ("orders", "cart"), _route)
