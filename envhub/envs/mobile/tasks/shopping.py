"""Tasks in Shop."""

from envhub.envs.mobile.apps.shop import order_of, with_checkout
from envhub.envs.mobile.content import words
from envhub.envs.mobile.content.tables import Record
from envhub.envs.mobile.tasks.task import PhoneTask, TaskDraw, Templates

shop = Templates("shop", "Shop")


def line_of(product: str, colour: str, quantity: int = 1) -> Record:
    return {"product": product, "Colour": colour, "Quantity": str(quantity)}


def new_product(draw: TaskDraw) -> str:
    """The name of a product that is not in the cart."""
    return draw.fresh([*draw.data["products"]], "cart", "product")


@shop()
def add_to_cart(draw: TaskDraw) -> PhoneTask:
    name = new_product(draw)
    colour = draw.one(*words.COLOURS)
    quantity = draw.one(1, 2, 3, 4)
    goal = draw.data.add("cart", line_of(name, colour, quantity))
    return PhoneTask(f"Add the {name} to my cart: {colour.lower()}, quantity {quantity}.", goal)


@shop()
def remove_from_cart(draw: TaskDraw) -> PhoneTask:
    key, line = draw.record("cart")
    return PhoneTask(f"Take the {line['product']} out of my cart.", draw.data.remove("cart", key))


@shop()
def buy(draw: TaskDraw) -> PhoneTask:
    name = new_product(draw)
    colour = draw.one(*words.COLOURS)
    delivery = draw.one(*words.DELIVERIES)
    goal = draw.data.add("orders", order_of(line_of(name, colour), delivery))
    instruction = f"Buy one {name} in {colour.lower()}, with the delivery option {delivery}."
    return PhoneTask(instruction, goal)


@shop()
def check_out(draw: TaskDraw) -> PhoneTask:
    delivery = draw.one(*words.DELIVERIES)
    goal = with_checkout(draw.data, delivery)
    return PhoneTask(f"Order everything in my cart, with the delivery option {delivery}.", goal)


@shop()
def cancel_order(draw: TaskDraw) -> PhoneTask:
    key, order = draw.having("orders", status="Placed")
    goal = draw.data.put("orders", key, status="Cancelled")
    return PhoneTask(f"Cancel my order of the {order['product']}.", goal)


@shop(held_out=True)
def add_cheapest(draw: TaskDraw) -> PhoneTask:
    category = draw.one(*words.PRODUCTS)
    colour = draw.fresh(words.COLOURS, "cart", "Colour")
    offered = (p for p in draw.data["products"].values() if p["category"] == category)
    name = min(offered, key=lambda product: product["price"])["name"]
    return PhoneTask(
        f"Add the cheapest product of the shop's {category} section to my cart, in "
        f"{colour.lower()}.",
        draw.data.add("cart", line_of(name, colour)),
    )
