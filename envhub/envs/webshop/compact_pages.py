"""Short pages for small models.

Products are clicked by title. A chosen option replaces its group's values on the page, and
`< prev` takes the choices back.
"""

from collections.abc import Sequence

from envhub.envs.webshop.commands import as_argument
from envhub.envs.webshop.state import BACK, BUY, NEXT, PREVIOUS, Links, Listing, ShopState

_TITLE_WORDS = 12


def compact_page(
    state: ShopState, instruction: str, listings: Sequence[Listing], page_size: int
) -> tuple[str, Links]:
    """A page's text and its clickables. Only the start page has the instruction."""
    product = state.product
    if state.kind == "start":
        return instruction, {}
    if product is None:
        return _results_page(state, listings, page_size)
    if state.kind == "done":
        return f"You bought {_short_title(product.title)}. Score: {state.score:.2f}", {}
    lines = [f"{_short_title(product.title)} {product.price_label}"]
    chosen = dict(state.options)
    for group, values in product.options.items():
        if group in chosen:
            lines.append(f"{group}: {chosen[group]}")
        else:
            lines.append(f"Choose a {group}: {', '.join(values)}")
    offered = (value for value, group in product.option_groups().items() if group not in chosen)
    return "\n".join(lines), dict.fromkeys([BACK, PREVIOUS, BUY, *offered])


def _results_page(
    state: ShopState, listings: Sequence[Listing], page_size: int
) -> tuple[str, Links]:
    links: Links = {BACK: None}
    if state.page > 1:
        links[PREVIOUS] = None
    if state.page * page_size < len(state.results):
        links[NEXT] = None
    lines = []
    for position, (asin, price, title) in listings:
        label = _short_title(title)
        if label in links or label in ("", "search", PREVIOUS, NEXT, BUY):
            label = as_argument(f"{label} {asin}")
        links[label] = position
        lines.append(f"{label} {price}")
    return "\n".join(lines) or "No results.", links


def _short_title(title: str) -> str:
    return " ".join(as_argument(title).split()[:_TITLE_WORDS])
