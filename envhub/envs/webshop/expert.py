"""The expert, a scripted shopper who knows the goal's product."""

import itertools
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from envhub.envs.webshop.commands import as_argument, can_click
from envhub.envs.webshop.content.goals import GoalOption, ShoppingGoal
from envhub.envs.webshop.content.products import Product
from envhub.envs.webshop.reward import score_purchase
from envhub.envs.webshop.shop import Shop
from envhub.envs.webshop.state import BACK, BUY, NEXT, PREVIOUS, TABS, ShopPage, ShopState
from envhub.envs.webshop.text.similarity import option_words, similar


def good_query(shop: Shop, goal: ShoppingGoal) -> str:
    """A query that finds the goal's product early, in the instruction's words where they do."""
    product = goal.product
    candidates = (
        " ".join([*goal.attributes, product.query, *goal.option_values()]),
        product.title,
        product.searchable_text()[:1000],
        f"<q> {product.query}",
    )
    pages: dict[str, int] = {}
    for query in filter(None, map(as_argument, candidates)):
        results = shop.find(query, np.random.default_rng(0)) or ()
        if goal.position in results:
            pages[query] = results.index(goal.position) // shop.page_size
            if pages[query] == 0:
                break
    return min(pages, key=pages.__getitem__, default=as_argument(product.title) or "product")


def next_action(shop: Shop, state: ShopState, page: ShopPage, goal: ShoppingGoal) -> str:
    """The next step towards buying the goal's product with its best options."""
    if state.kind == "start":
        return f"search[{good_query(shop, goal)}]"
    if state.product is None:
        label = _on_results(shop, state, page, goal)
    elif state.kind == "item" and state.product.asin == goal.product.asin:
        label = _on_item(state, page, goal)
    else:
        label = PREVIOUS
    return f"click[{label}]"


def _on_results(shop: Shop, state: ShopState, page: ShopPage, goal: ShoppingGoal) -> str:
    for label, position in page.links.items():
        if position == goal.position:
            return label
    if goal.position not in state.results or state.query != good_query(shop, goal):
        return BACK
    return NEXT if state.results.index(goal.position) >= state.page * shop.page_size else PREVIOUS


def _on_item(state: ShopState, page: ShopPage, goal: ShoppingGoal) -> str:
    best, _ = OptionSolver(goal.product).best(goal)
    for group, value in best.items():
        if (group, value) not in state.options:
            return value if value in page.links else PREVIOUS
    return BUY


class OptionSolver:
    """Finds the options of one product that satisfy most of a goal's."""

    def __init__(self, product: Product) -> None:
        self._group_of = {
            value: group
            for value, group in product.option_groups().items()
            if can_click(value) and value not in (BACK, PREVIOUS, BUY, *TABS)
        }
        words = cache(option_words)
        self._satisfies: Callable[[str, GoalOption], bool] = cache(
            lambda value, wanted: similar(words(value), words(wanted))
        )

    def best(self, goal: ShoppingGoal) -> tuple[dict[str, str], int]:
        """The best values to choose, by group, and how many of the goal's options they satisfy."""
        obvious = {self._group_of[v]: v for v in goal.option_values() if v in self._group_of}
        if all(any(self._satisfies(v, o) for v in obvious.values()) for o in goal.options):
            return obvious, len(goal.options)

        # Only one value per group and set of satisfied options matters, which keeps this small.
        useful: dict[str, dict[frozenset[int], str]] = {}
        for value in [*obvious.values(), *self._group_of]:
            met = frozenset(i for i, o in enumerate(goal.options) if self._satisfies(value, o))
            if met or value in obvious.values():
                useful.setdefault(self._group_of[value], {}).setdefault(met, value)
        picks = max(itertools.product(*useful.values()), key=lambda sets: len(set().union(*sets)))
        options = {group: useful[group][met] for group, met in zip(useful, picks, strict=True)}
        return options, len(set().union(*picks))


def winnable(goals: Sequence[ShoppingGoal]) -> list[bool]:
    """For each goal, whether its product can score 1. The goals differ only in their options."""
    product = goals[0].product
    score_without_options, _ = score_purchase(goals[0]._replace(options=()), product, ())
    solver = OptionSolver(product)
    return [score_without_options == 1 and solver.best(g)[1] == len(g.options) for g in goals]
