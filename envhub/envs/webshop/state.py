"""Where a shopper stands, as small immutable data."""

from typing import Literal, NamedTuple, Self

from envhub.envs.webshop.content.products import Product

Tab = Literal["description", "features", "reviews"]
Kind = Literal["start", "results", "item", "done"] | Tab

TABS: tuple[Tab, ...] = ("description", "features", "reviews")
BACK = "back to search"
PREVIOUS = "< prev"
NEXT = "next >"
BUY = "buy now"


class ShopState(NamedTuple):
    """The page on show and all that it depends on. The default is the start page."""

    kind: Kind = "start"
    query: str = ""
    results: tuple[int, ...] = ()  # positions in the catalogue
    page: int = 1
    product: Product | None = None
    options: tuple[tuple[str, str], ...] = ()  # (group, value), in the order first chosen
    opened: frozenset[str] = frozenset()  # ASINs, since the start page
    score: float = 0.0

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def shown(self, page_size: int) -> tuple[int, ...]:
        """The products on the current page of results."""
        return self.results[max(self.page - 1, 0) * page_size : self.page * page_size]


class ShopPage(NamedTuple):
    """What a state looks like.

    Attributes:
        text: The observation.
        links: The labels that can be clicked, in order. A product's maps to its position.
        actions: The admissible actions.
    """

    text: str
    links: dict[str, int | None]
    actions: tuple[str, ...]

    def __deepcopy__(self, memo: object) -> Self:
        return self
