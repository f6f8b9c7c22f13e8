"""Word problems with whole-number results, which one use of the calculator solves."""

from random import Random

from envhub.envs.generated_tasks import Fields
from envhub.tools import calculator

_GOODS = ("bolts", "tiles", "bulbs", "cables", "jars", "notebooks", "brushes", "hinges")
_PLACES = ("workshop", "school", "museum", "hotel", "library", "clinic")


def _task(question: str, expression: str) -> Fields:
    answer = calculator(expression)
    actions = [f"calculator[{expression}]", f"answer[{answer}]"]
    return {"instruction": question, "answer": answer, "expert_actions": actions}


def _arithmetic(rng: Random) -> Fields:
    first = rng.randint(12, 999)
    second = rng.randint(12, 99)
    third = rng.randint(12, 999)
    expression = f"{first} * {second} {rng.choice('+-')} {third}"
    return _task(f"What is {expression}?", expression)


def _shopping(rng: Random) -> Fields:
    goods = rng.sample(_GOODS, 2)
    some, others = rng.sample(range(11, 400), 2)
    price, other_price = rng.sample(range(3, 60), 2)
    return _task(
        f"A {rng.choice(_PLACES)} buys {some} {goods[0]} at ${price} each and {others} {goods[1]} "
        f"at ${other_price} each. How many dollars does it pay?",
        f"{some} * {price} + {others} * {other_price}",
    )


def _sharing(rng: Random) -> Fields:
    boxes = rng.randint(6, 48)
    each = rng.randint(11, 250)
    broken = rng.randint(2, 90)
    total = boxes * each + broken
    goods = rng.choice(_GOODS)
    return _task(
        f"Of {total} {goods}, {broken} are faulty. The rest fill {boxes} boxes evenly. "
        "How many are in each box?",
        f"({total} - {broken}) / {boxes}",
    )


def _percent(rng: Random) -> Fields:
    price = 20 * rng.randint(6, 400)
    off = 5 * rng.randint(1, 12)
    fee = rng.randint(4, 95)
    return _task(
        f"An order of {rng.choice(_GOODS)} is listed at ${price}. It gets {off}% off, and then "
        f"${fee} is added for delivery. How many dollars does it cost?",
        f"{price} * (100 - {off}) / 100 + {fee}",
    )


def _travel(rng: Random) -> Fields:
    speed, later = rng.sample(range(35, 190), 2)
    hours = rng.randint(2, 9)
    more = rng.randint(2, 9)
    distance = speed * hours + later * more
    return _task(
        f"A train has {distance} km to go. It runs at {speed} km/h for {hours} hours, and then at "
        f"{later} km/h. How many hours does the whole trip take?",
        f"{hours} + ({distance} - {speed} * {hours}) / {later}",
    )


GENERATORS = {
    "arithmetic": _arithmetic,
    "shopping": _shopping,
    "sharing": _sharing,
    "percent": _percent,
    "travel": _travel,
}
