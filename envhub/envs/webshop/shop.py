"""The shop's rules: what each action does to a state, and what each state looks like."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from envhub.envs.webshop.commands import SEARCH, can_click, click_actions
from envhub.envs.webshop.compact_pages import compact_page
from envhub.envs.webshop.content.catalogue import Catalogue
from envhub.envs.webshop.content.search import MAX_QUERY_TERMS
from envhub.envs.webshop.original_pages import original_page
from envhub.envs.webshop.state import BACK, BUY, NEXT, PREVIOUS, TABS, ShopPage, ShopState
from envhub.envs.webshop.text.analysis import analyse

ObservationMode = Literal["text", "text_rich", "compact"]

_SURROGATE = re.compile(r"[\ud800-\udfff]")  # the original can't put one in a page's address


@dataclass(frozen=True)
class Shop:
    """A catalogue, and how it is shown."""

    catalogue: Catalogue
    mode: ObservationMode
    page_size: int
    max_results: int

    def page(self, state: ShopState, instruction: str) -> ShopPage:
        """The page that shows `state`."""
        shown = state.shown(self.page_size) if state.kind == "results" else ()
        listings = [(position, self.catalogue.listing(position)) for position in shown]
        if self.mode == "compact":
            text, links = compact_page(state, instruction, listings, self.page_size)
        else:
            text, links = original_page(state, instruction, listings, self.mode == "text_rich")
        if state.kind == "start":
            return ShopPage(text, links, (SEARCH.pattern,))
        return ShopPage(text, links, click_actions(links))

    def looks_the_same(self, before: ShopState, after: ShopState) -> bool:
        """Whether `after` is known to have the page of `before`: `text` mode hides choices."""
        return self.mode == "text" and before.kind == after.kind == "item"

    def find(self, query: str, rng: np.random.Generator) -> tuple[int, ...] | None:
        """The results of a lower-case query, or None where the original raises."""
        first, *rest = query.split(" ")
        index = self.catalogue.search
        if first == "<a>" or (first == "<c>" and not rest) or _SURROGATE.search(query):
            return None
        if first == "<c>":
            return tuple(index.listing(f"<c> {rest[0].strip()}"))
        if first == "<q>":
            return tuple(index.listing(f"<q> {' '.join(rest).strip()}"))
        if first == "<r>":
            if len(self.catalogue) < self.max_results:
                return None
            return tuple(rng.choice(len(self.catalogue), self.max_results, replace=False).tolist())
        terms = analyse(query)
        if len(terms) > MAX_QUERY_TERMS and len(set(terms)) > MAX_QUERY_TERMS:
            return None
        positions, _ = index.rank(terms, self.max_results)
        return tuple(positions.tolist())

    def search(self, state: ShopState, query: str, rng: np.random.Generator) -> ShopState | None:
        """The state after a search, which works from any page. None if it is invalid."""
        results = self.find(query, rng)
        if results is None:
            return None
        return ShopState("results", query, results, opened=state.opened)

    def click(
        self, state: ShopState, page: ShopPage, label: str, rng: np.random.Generator
    ) -> ShopState | None:
        """The state after a click, or None if it is invalid. A purchase is not scored yet."""
        if label not in page.links or not can_click(label):
            return None
        if label == BACK:
            return ShopState()
        if label == PREVIOUS:
            return self._go_back(state, rng)
        if (position := page.links[label]) is not None:
            product = self.catalogue.product(position)
            opened = state.opened | {product.asin}
            return state._replace(kind="item", product=product, opened=opened)
        if state.product is None:
            return self._turn_to(state, state.page + 1, rng) if label == NEXT else None
        if label == BUY:
            return state._replace(kind="done")
        if label in TABS and self.mode != "compact":
            return state._replace(kind=label)
        options = dict(state.options) | {state.product.option_groups()[label]: label}
        return state._replace(options=tuple(options.items()))

    def _go_back(self, state: ShopState, rng: np.random.Generator) -> ShopState:
        # The original tells pages apart by words in their address, which also holds the query.
        address = "" if self.mode == "compact" else f"{state.query} {state.options}"
        if state.kind == "results" or "search_results" in address:
            return self._turn_to(state, state.page - 1, rng)
        if state.kind == "item" or "item_page" in address:
            return self._turn_to(state, state.page, rng)
        return state._replace(kind="item")

    def _turn_to(self, state: ShopState, page: int, rng: np.random.Generator) -> ShopState:
        results = state.results
        if state.query.partition(" ")[0] == "<r>":  # the original searches again for every page
            results = self.find(state.query, rng) or ()
        return ShopState("results", state.query, results, page, opened=state.opened)
