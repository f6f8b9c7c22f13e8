"""The default content: a catalog of any size, made of families of look-alikes.

Each family has one product that goals ask for, and up to three that just miss it: the first lacks
an attribute, the second costs too much, and the third comes in other options. A larger catalog
extends a smaller one.
"""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from annotated_types import Interval

from envhub.envs.webshop.content.products import Instruction, ProductEntry, parse_product
from envhub.envs.webshop.content.vocabulary import DEPARTMENTS, SYLLABLES, Department

OptionValues = Annotated[int, Interval(ge=1, le=5)]
LookAlikes = Annotated[int, Interval(ge=0, le=3)]

_VERSION = 1  # part of the cached index's name


@dataclass(frozen=True)
class GeneratedProducts:
    """A generated catalog. Its settings are the arguments of `WebShopEnv` with the same names."""

    num_products: int = 1000
    option_values: OptionValues = 4
    look_alikes: LookAlikes = 3

    def fingerprint(self) -> str:
        return f"generated {_VERSION} {self.num_products} {self.option_values} {self.look_alikes}"

    def describe(self, products: int) -> str:
        shape = f"option_values={self.option_values}, look_alikes={self.look_alikes}"
        return f"generated ({products:,} products, {shape})"

    def entries(self) -> Iterator[ProductEntry]:
        for item, details in self.items():
            product, prices = parse_product(item, details["attributes"], item["query"].split())
            text = details.get("instruction")
            instruction = Instruction(text, details["attributes"]) if text else None
            yield ProductEntry(product, prices, instruction)

    def items(self) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
        """Each product's entries in the official `items_shuffle` and `items_ins_v2` formats."""
        rng = random.Random(0)
        members = itertools.chain.from_iterable(self._family(rng) for _ in itertools.count())
        for number, (item, details) in enumerate(itertools.islice(members, self.num_products)):
            yield {"asin": _asin(number), **item}, details

    def _family(self, rng: random.Random) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        department = rng.choice(DEPARTMENTS)
        product_type = rng.choice(department.product_types)
        *wanted, other = rng.sample(department.attributes, 3)
        (group, values), (second_group, second_values) = department.options.items()
        count = self.option_values
        drawn = rng.sample(values, 2 * count)
        options = {group: drawn[:count], second_group: rng.sample(second_values, count)}
        price = rng.randrange(8, 55)
        variants = [
            (wanted, options, price),
            (rng.sample([rng.choice(wanted), other], 2), options, price + rng.randrange(-5, 6)),
            (wanted, options, price + rng.randrange(42, 80)),  # a cap is at most 40 above the price
            (wanted, options | {group: drawn[count:]}, price + rng.randrange(-5, 6)),
        ]
        family: list[tuple[dict[str, Any], dict[str, Any]]] = [
            (_item(rng, department, product_type, *variant), {"attributes": variant[0]})
            for variant in variants[: 1 + self.look_alikes]
        ]
        _, goal_details = family[0]
        goal_details["instruction"] = f"Find me {', '.join(wanted)} {product_type}"
        goal_details["instruction_attributes"] = wanted
        rng.shuffle(family)
        return family


def _item(
    rng: random.Random,
    department: Department,
    product_type: str,
    attributes: Sequence[str],
    options: dict[str, list[str]],
    price: int,
) -> dict[str, Any]:
    brand = "".join(rng.choices(SYLLABLES, k=2)).title()
    return {
        "name": f"{brand} {' '.join(attributes)} {product_type}".title(),
        "full_description": f"{brand} makes these {product_type} {' and '.join(attributes)}.",
        "small_description": [attribute.capitalize() for attribute in attributes],
        "pricing": f"${price}.{rng.choice((25, 49, 75, 99))}",
        "customization_options": {
            group.title(): [{"value": value} for value in values]
            for group, values in options.items()
        },
        "category": department.name,
        "query": product_type,
        "product_category": f"{department.name.title()} \u203a {product_type.title()}",
        "images": [""],
    }


def _asin(number: int) -> str:
    """Distinct ids whose order, which breaks ties in a search, says nothing about the product."""
    return "B0" + np.base_repr((number + 1) * 1_743_541_808_669 % 36**8, 36).zfill(8)
