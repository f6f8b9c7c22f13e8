"""The words of the generated catalog.

The reward compares fuzzily, so within a department no attribute or option value may contain or
resemble another (`large` would satisfy `x-large`), nor hide a color inside a word.
"""

from collections.abc import Sequence
from typing import NamedTuple


class Department(NamedTuple):
    """A part of the shop, with the words that its products are made of."""

    name: str
    product_types: Sequence[str]
    attributes: Sequence[str]
    options: dict[str, Sequence[str]]  # two groups, of at least ten and five values


def _department(name: str, product_types: str, attributes: str, **options: str) -> Department:
    groups: dict[str, Sequence[str]] = {group: text.split(", ") for group, text in options.items()}
    return Department(name, product_types.split(", "), attributes.split(", "), groups)


_COLOURS = "red, blue, green, black, white, pink, yellow, purple, brown, orange, gray, silver"

DEPARTMENTS = (
    _department(
        "fashion",
        "jackets, shirts, socks, gloves, shorts, sweaters, jeans, dresses, boots, hats, scarves",
        "waterproof, cotton, wool, stretchy, padded, striped, washable, breathable, vintage, warm",
        color=_COLOURS,
        size="small, medium, large, petite, tall, junior",
    ),
    _department(
        "garden",
        "chairs, tables, shelves, lamps, benches, mirrors, desks, stools, planters, baskets",
        "wooden, folding, modern, sturdy, outdoor, handmade, bamboo, antique, stackable, glossy",
        color=_COLOURS,
        shape="round, square, oval, narrow, wide, curved",
    ),
    _department(
        "electronics",
        "headphones, speakers, keyboards, cameras, chargers, watches, radios, printers, drones",
        "wireless, portable, rechargeable, quiet, rugged, smart, slim, solar, magnetic, digital",
        color=_COLOURS,
        model="basic, pro, mini, ultra, sport, classic",
    ),
    _department(
        "beauty",
        "shampoos, soaps, lotions, candles, scrubs, deodorants, balms, perfumes, serums",
        "organic, vegan, gentle, moisturizing, soothing, herbal, refillable, luxury, mineral",
        scent="lavender, rose, mint, lemon, vanilla, coconut, jasmine, cedar, honey, ginger",
        size="travel, regular, family, sample, jumbo",
    ),
    _department(
        "grocery",
        "cookies, cakes, cereals, yogurts, muffins, waffles, candies, puddings, smoothies",
        "organic, vegan, kosher, fresh, crunchy, unsweetened, homemade, gourmet, frozen",
        flavor="chocolate, vanilla, banana, cherry, lemon, almond, mango, peach, maple, apple",
        package="box, bag, jar, tin, tub",
    ),
)

SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
