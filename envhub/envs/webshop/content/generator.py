"""The default content: a catalogue of any size, made of families of look-alikes.

Each family has one product that goals ask for, and up to three that just miss it: the first lacks
an attribute, the second costs too much, and the third comes in other options. A larger catalogue
extends a smaller one.
"""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from envhub.envs.webshop.content.products import Instruction, ProductEntry, parse_product
from envhub.envs.webshop.content.vocabulary import DEPARTMENTS, SYLLABLES, Department
from envhub.errors import check_count

MAX_OPTION_VALUES = 5
MAX_LOOK_ALIKES = 3
_VERSION = 1  # part of the cached index's name


@dataclass(frozen=True)
class Generated:
    """A catalogue's size, the values in each option group, and near misses per goal."""

    num_products: int = 1000
    option_values: int = 4
    look_alikes: int = MAX_LOOK_ALIKES

    def __post_init__(self) -> None:
        check_count("num_products", self.num_products)
        check_count("option_values", self.option_values, 1, MAX_OPTION_VALUES)
        check_count("look_alikes", self.look_alikes, 0, MAX_LOOK_ALIKES)

    def fingerprint(self) -> str:
        return f"generated {_VERSION} {self.num_products} {self.option_values} {self.look_alikes}"

    def describe(self, products: int) -> str:
        shape = f"option_values={self.option_values}, look_alikes={self.look_alikes}"
        return f"generated ({products:,} products, {shape})"

    def entries(self) -> Iterator[ProductEntry]:
        for item, details in self.items():
            product, prices = parse_product(item, details["attributes"], item["query"].split())
            text = details.get("instruction")
            yield ProductEntry(product, prices, text and Instruction(text, details["attributes"]))

    def items(self) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
        """Each product's entries in the official `items_shuffle` and `items_ins_v2` formats."""
        rng = random.Random(0)
        members = itertools.chain.from_iterable(self._family(rng) for _ in itertools.count())
        for number, (item, details) in enumerate(itertools.islice(members, self.num_products)):
            yield {"asin": _asin(number), **item}, details

    def _family(self, rng: random.Random) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        department = rng.choice(DEPARTMENTS)
        kind = rng.choice(department.kinds)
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
            (_item(rng, department, kind, *variant), {"attributes": variant[0]})
            for variant in variants[: 1 + self.look_alikes]
        ]
        family[0][1]["instruction"] = f"Find me {', '.join(wanted)} {kind}"
        family[0][1]["instruction_attributes"] = wanted
        rng.shuffle(family)
        return family


def _item(
    rng: random.Random,
    department: Department,
    kind: str,
    attributes: Sequence[str],
    options: dict[str, list[str]],
    price: int,
) -> dict[str, Any]:
    brand = "".join(rng.choices(SYLLABLES, k=2)).title()
    return {
        "name": f"{brand} {' '.join(attributes)} {kind}".title(),
        "full_description": f"{brand} makes these {kind} {' and '.join(attributes)}.",
        "small_description": [attribute.capitalize() for attribute in attributes],
        "pricing": f"${price}.{rng.choice((25, 49, 75, 99))}",
        "customization_options": {
            group.title(): [{"value": value} for value in values]
            for group, values in options.items()
        },
        "category": department.name,
        "query": kind,
        "product_category": f"{department.name.title()} \u203a {kind.title()}",
        "images": [""],
    }


def _asin(number: int) -> str:
    """Distinct ids whose order, which breaks ties in a search, says nothing about the product."""
    return "B0" + np.base_repr((number + 1) * 1_743_541_808_669 % 36**8, 36).zfill(8)
