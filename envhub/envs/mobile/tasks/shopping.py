"""Tasks in Shop."""

from envhub.envs.mobile.apps.shop import order_of
from envhub.envs.mobile.content import words
from envhub.envs.mobile.content.tables import Record
from envhub.envs.mobile.tasks.task import PhoneTask, TaskDraw, Templates

shop = Templates("shop", "Shop")


def line_of(product: str, colour: str = words.COLOURS[0], quantity: int = 1) -> Record:
    return {"product": product, "Colour": colour, "Quantity": str(quantity)}


def new_product(d: TaskDraw) -> str:
    """One that is not in the cart."""
    return d.fresh([*d.data["products"]], "cart", "product")


@shop()
def add_to_cart(d: TaskDraw) -> PhoneTask:
    name = new_product(d)
    colour = d.one(*words.COLOURS)
    quantity = d.one(1, 2, 3, 4)
    goal = d.data.add("cart", line_of(name, colour, quantity))
    return PhoneTask(f"Add the {name} to my cart: {colour.lower()}, quantity {quantity}.", goal)


@shop()
def remove_from_cart(d: TaskDraw) -> PhoneTask:
    key, line = d.record("cart")
    return PhoneTask(f"Take the {line['product']} out of my cart.", d.data.remove("cart", key))


@shop()
def buy(d: TaskDraw) -> PhoneTask:
    name = new_product(d)
    colour = d.one(*words.COLOURS)
    delivery = d.one(*words.DELIVERIES)
    goal = d.data.add("orders", order_of(line_of(name, colour), delivery))
    return PhoneTask(
        f"Buy one {name} in {colour.lower()}, with the delivery option {delivery}.", goal
    )


@shop()
def check_out(d: TaskDraw) -> PhoneTask:
    goal = d.data.remove("cart", *d.data["cart"])
    delivery = d.one(*words.DELIVERIES)
    for line in d.data["cart"].values():
        goal = goal.add("orders", order_of(line, delivery))
    return PhoneTask(f"Order everything in my cart, with the delivery option {delivery}.", goal)


@shop()
def cancel_order(d: TaskDraw) -> PhoneTask:
    key, order = d.having("orders", status="Placed")
    goal = d.data.put("orders", key, {"status": "Cancelled"})
    return PhoneTask(f"Cancel my order of the {order['product']}.", goal)


@shop(held_out=True)
def add_cheapest(d: TaskDraw) -> PhoneTask:
    category = d.one(*words.PRODUCTS)
    colour = d.fresh(words.COLOURS, "cart", "Colour")
    offered = (p for p in d.data["products"].values() if p["category"] == category)
    name = min(offered, key=lambda product: product["price"])["name"]
    return PhoneTask(
        f"Add the cheapest product of the shop's {category} section to my cart, in "
        f"{colour.lower()}.",
        d.data.add("cart", line_of(name, colour)),
    )
