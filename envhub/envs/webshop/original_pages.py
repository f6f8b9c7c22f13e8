"""The original's pages, in its `text` and `text_rich` modes."""

import json
from collections.abc import Iterable, Sequence

from envhub.envs.webshop.state import BACK, BUY, NEXT, PREVIOUS, TABS, Links, Listing, ShopState

_HTML_SPACE = " \t\n\r\f"
_HTML_ESCAPES = {ord(char): f"\\u{ord(char):04x}" for char in "<>&'"}
_ITEM_BUTTONS = ("Description", "Features", "Reviews", "Buy Now")
_ITEM_LINKS = (BACK, PREVIOUS, *TABS, BUY)


def original_page(
    state: ShopState, instruction: str, listings: Sequence[Listing], rich: bool
) -> tuple[str, Links]:
    """A page's text and its clickables. `listings` are the products on a results page."""
    product = state.product
    button = _rich_button if rich else str
    head = ["Instruction:", instruction, button("Back to Search")]
    links: Links = {BACK: None, PREVIOUS: None}
    if state.kind == "start":
        pieces = ["WebShop", "Instruction: ", instruction, button("Search")]
        links = {}
    elif product is None:
        pieces = [*head, f"Page {state.page} (Total results: {len(state.results)})"]
        if state.page > 1:
            pieces.append(button("< Prev"))
        else:
            del links[PREVIOUS]
        pieces.append(button("Next >"))
        links[NEXT] = None
        for position, (asin, price, title) in listings:
            link = "\n" + _rich_button(asin, asin in state.opened) if rich else asin
            pieces += (link, title, price)
            if asin == asin.upper():  # the original raises on a click on any other
                links[asin.lower()] = position
    elif state.kind == "item":
        pieces = [*head, button("< Prev")]
        links = dict.fromkeys(_ITEM_LINKS)
        for group, values in product.options.items():
            pieces.append(group)
            if rich:
                _add_rich_options(pieces, values, state)
            else:
                pieces += values
            links.update(dict.fromkeys(values))
        pieces += (product.title, f"Price: {product.price_label}", "Rating: N.A.")
        pieces += map(button, _ITEM_BUTTONS)
    elif state.kind == "done":
        pieces = _receipt(product.asin, state)
        links = {}
    else:
        pieces = [*head, button("< Prev")]
        if state.kind == "description":
            pieces.append(product.description)
        elif state.kind == "features":
            pieces += (f" {bullet}" for bullet in product.bullets)
    return _join(pieces, rich), links


def _rich_button(label: str, clicked: bool = False) -> str:
    tag = "clicked button" if clicked else "button"
    return f"[{tag}] {label} [{tag}_]"


def _add_rich_options(pieces: list[str], values: Iterable[str], state: ShopState) -> None:
    # The original calls a value selected if it occurs, in quotes, anywhere in the page's address.
    address = f"{state.query.replace(' ', '+')}/{state.page}/{json.dumps(dict(state.options))}"
    for value in filter(None, values):
        clicked = f'"{value}"' in address
        pieces.append("  " + _rich_button(value, clicked))
        if clicked:
            pieces.insert(0, f"You have clicked {value}.")


def _receipt(asin: str, state: ShopState) -> list[str]:
    options = json.dumps(dict(state.options), sort_keys=True).translate(_HTML_ESCAPES)
    return [
        "Thank you for shopping with us!", "Your code: ", "None",
        " (Paste it in your MTurk interface.)",
        "Purchased", "asin", asin, "options", options, "attrs", "None", "category", "None",
        "query", "None", "product category", "None",
        "Target", "asin", "options", "attrs", "price upper", "instuction text", "category",
        "product category", "query", "Goal ", "None",
        "Reward", "Your score (min 0.0, max 1.0)", str(state.score), "Reward Details ", "None",
    ]  # fmt: skip


def _join(pieces: list[str], rich: bool) -> str:
    if not rich:
        trimmed = list(map(str.strip, pieces))
        if all(trimmed):
            return " [SEP] ".join(trimmed)
    # The original's HTML parser turns blank text into a space, or drops it if it spans lines.
    kept = [
        piece if piece.strip(_HTML_SPACE) else " "
        for piece in pieces
        if piece.strip(_HTML_SPACE) or (piece and "\n" not in piece)
    ]
    return "\n".join(kept) + "\n" if rich else " [SEP] ".join(map(str.strip, kept))
