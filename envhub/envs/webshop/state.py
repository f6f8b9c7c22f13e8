"""The state of a shopping episode, as small immutable data."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from envhub.envs.webshop.content.products import Product

Tab = Literal["description", "features", "reviews"]
Links = dict[str, int | None]
"""The labels that can be clicked, in order. A product's label maps to its position."""
Listing = tuple[int, Sequence[str]]
"""A product's position, and its ASIN, price label and title."""

TABS: tuple[Tab, ...] = ("description", "features", "reviews")
BACK = "back to search"
PREVIOUS = "< prev"
NEXT = "next >"
BUY = "buy now"


class ShopState(NamedTuple):
    """The current page and all that it depends on. The default is the start page."""

    kind: Literal["start", "results", "item", "done"] | Tab = "start"
    query: str = ""
    results: tuple[int, ...] = ()  # positions in the catalogue
    page: int = 1
    product: Product | None = None
    options: tuple[tuple[str, str], ...] = ()  # (group, value), in the order first chosen
    opened: frozenset[str] = frozenset()  # ASINs, since the start page
    score: float = 0.0

    def shown(self, page_size: int) -> tuple[int, ...]:
        """The products on the current page of results."""
        return self.results[max(self.page - 1, 0) * page_size : self.page * page_size]


class ShopPage(NamedTuple):
    """What a state looks like: the observation, its clickables and the admissible actions."""

    text: str
    links: Links
    actions: tuple[str, ...]
