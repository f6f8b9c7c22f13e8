"""Questions about an attached table, with the three forms of answer that GAIA has."""

from collections import Counter
from functools import partial
from random import Random

from envhub.envs.generated_tasks import Fields

_REGIONS = ("north", "south", "east", "west")
_PRODUCTS = ("desk lamp", "kettle", "door mat", "toaster", "wall clock", "step ladder")


def _question(form: str, rng: Random) -> Fields:
    orders = [
        (rng.choice(_REGIONS), rng.choice(_PRODUCTS), rng.randint(1, 40), rng.randint(5, 90))
        for _ in range(rng.randint(20, 40))
    ]
    region = orders[0][0]
    revenue = Counter[str]()
    for place, product, units, price in orders:
        if place == region:
            revenue[product] += units * price
    ranked = sorted(revenue, key=lambda p: (-revenue[p], p))
    by_name = ", ".join(sorted(ranked))
    question, answer = {
        "number": ("What was the revenue, in dollars, in the {}?", str(revenue.total())),
        "text": ("Which product earned most in the {}? In a tie, the first by name.", ranked[0]),
        "list": ("Which products were sold in the {}? List them by name.", by_name),
    }[form]
    table = "\n".join(["region,product,units,unit_price", *(",".join(map(str, o)) for o in orders)])
    return {
        "key": table,
        "instruction": f"The file lists orders. {question.format(region)}\nAttached: orders.csv",
        "answer": answer,
        "file_name": "orders.csv",
        "attachment": f"{table}\n".encode(),
        "expert_actions": ["read_attachment[]", f"answer[{answer}]"],
    }


GENERATORS = {form: partial(_question, form) for form in ("number", "text", "list")}
