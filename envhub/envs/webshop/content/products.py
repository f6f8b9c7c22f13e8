"""Products and their instructions, read from entries in the official files' format."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

_T = TypeVar("_T")

_DEFAULT_PRICE = 100.0
_NOT_A_NUMBER = re.compile(r"[^\d.]")
_JSON_NAMES: dict[type, str] = {str: "text", list: "a list", dict: "an object"}


class Product(NamedTuple):
    """One product. `price` is what a purchase costs; pages show only `price_label`."""

    asin: str
    title: str
    description: str
    bullets: Sequence[str]
    options: dict[str, list[str]]
    price_label: str
    price: float
    category: str
    query: str
    category_path: str
    attributes: Sequence[str]
    nouns: Sequence[str]

    def option_groups(self) -> dict[str, str]:
        """The group that a click on each value chooses for: the last one that has it."""
        return {value: group for group, values in self.options.items() for value in values}

    def searchable_text(self) -> str:
        """The text that the search index holds for this product."""
        options = ", and ".join(f"{name}: {', '.join(v)}" for name, v in self.options.items())
        return " ".join([self.title, self.description, *self.bullets[:1], options])


class Instruction(NamedTuple):
    """A request for a product. Without `options`, each combination of the product's is a goal."""

    text: str
    attributes: Sequence[str]
    options: Sequence[str] | None = None


class ProductEntry(NamedTuple):
    """A product as the files give it: its price is still a range, or one number."""

    product: Product
    prices: Sequence[float]
    synthetic: Instruction | None
    human: Sequence[Instruction] = ()


def parse_product(
    item: dict[str, Any], attributes: Sequence[str], nouns: Sequence[str]
) -> tuple[Product, list[float]]:
    """The product in an entry of `items_shuffle.json`, and its prices. May raise `ValueError`."""
    prices = _parse_prices(optional_field(item, "pricing", str))
    bullets = item.get("small_description")
    product = Product(
        asin=required_field(item, "asin", str),
        title=required_field(item, "name", str),
        description=optional_field(item, "full_description", str),
        bullets=[bullets] if isinstance(bullets, str) else text_list(item, "small_description"),
        options=_parse_options(optional_field(item, "customization_options", dict)),
        price_label=" to ".join(f"${price}" for price in prices),
        price=prices[0],
        category=required_field(item, "category", str),
        query=required_field(item, "query", str).lower().strip(),
        category_path=required_field(item, "product_category", str),
        attributes=attributes,
        nouns=nouns,
    )
    return product, prices


def required_field(entry: object, field: str, json_type: type[_T]) -> _T:
    """The value of a field that must be there."""
    if not isinstance(entry, dict):
        raise ValueError(f"expected an object with {field!r}, found {entry!r:.40}")
    if field not in entry:
        raise ValueError(f"{field!r} is missing")
    value = entry[field]
    if not isinstance(value, json_type):
        raise ValueError(f"{field!r} must be {_JSON_NAMES[json_type]}, not {value!r:.40}")
    return value


def optional_field(entry: object, field: str, json_type: type[_T]) -> _T:
    """The value of a field that may be absent, null or empty."""
    if isinstance(entry, dict) and not entry.get(field):
        return json_type()
    return required_field(entry, field, json_type)


def text_list(entry: object, field: str) -> list[str]:
    """The value of an optional field that lists texts."""
    values: list[Any] = optional_field(entry, field, list)
    if not all(isinstance(value, str) for value in values):
        raise ValueError(f"{field!r} must be a list of texts, not {values!r:.40}")
    return values


def _parse_prices(pricing: str) -> list[float]:
    if not pricing:
        return [_DEFAULT_PRICE]
    try:
        prices = [float(_NOT_A_NUMBER.sub("", piece)) for piece in pricing.split("$")[1:3]]
    except ValueError:
        prices = []
    if not prices:
        raise ValueError(f"'pricing' must look like '$3.50' or '$3.50 - $9', not {pricing!r:.40}")
    return prices


def _parse_options(groups: dict[str, Any]) -> dict[str, list[str]]:
    return {
        name.lower(): [
            required_field(choice, "value", str).strip().replace("/", " | ").lower()
            for choice in required_field(groups, name, list)
        ]
        for name, choices in groups.items()
        if choices is not None
    }
