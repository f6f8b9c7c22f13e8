"""The score of a purchase, as the original computes it."""

from collections.abc import Iterable

from envhub.envs.webshop.content.goals import ShoppingGoal
from envhub.envs.webshop.content.products import Product
from envhub.envs.webshop.text.similarity import option_words, similar, words

_PATH_SEPARATOR = "\u203a"


def score_purchase(
    goal: ShoppingGoal, product: Product, chosen: Iterable[str]
) -> tuple[float, dict[str, float | bool]]:
    """The score, from 0 to 1, and its breakdown under the original's names."""
    attributes = _count_attributes(goal, product)
    offered = [option_words(value) for value in chosen]
    options = sum(
        any(similar(value, wanted) for value in offered)
        for wanted in map(option_words, goal.options)
    )
    affordable = product.price <= goal.price_cap
    criteria = len(goal.attributes) + len(goal.options) + 1

    breakdown = _compare_types(goal.product, product)
    breakdown["r_att"] = attributes / len(goal.attributes) if goal.attributes else 1.0
    breakdown["w_att"] = len(goal.attributes) / criteria
    if goal.options:
        breakdown["r_option"] = options / len(goal.options)
        breakdown["w_option"] = len(goal.options) / criteria
    breakdown["r_price"] = affordable
    breakdown["w_price"] = 1 / criteria
    return (attributes + options + affordable) / criteria * breakdown["r_type"], breakdown


def _count_attributes(goal: ShoppingGoal, product: Product) -> int:
    """How many of the goal's attributes the product has. The cheapest tests come first."""
    missing = [a for a in goal.attributes if not (a in product.attributes and words(a))]
    if missing:
        for text in map(str.lower, (product.title, " ".join(product.bullets), product.description)):
            missing = [a for a in missing if a not in text]
    offered = [words(attribute) for attribute in product.attributes] if missing else []
    resembled = sum(any(similar(o, wanted) for o in offered) for wanted in map(words, missing))
    return len(goal.attributes) - len(missing) + resembled


def _compare_types(wanted: Product, bought: Product) -> dict[str, float | bool]:
    same_query = wanted.query == bought.query
    same_category = len(_path(wanted) & _path(bought)) >= 2
    shared_nouns = len(set(wanted.nouns).intersection(bought.nouns))
    title_score = shared_nouns / len(wanted.nouns) if wanted.nouns else 0.2
    if title_score < 0.1:
        factor = 0.1 if title_score else 0.0
    else:
        factor = 1.0 if same_query or same_category or title_score > 0.2 else 0.5
    return {
        "r_type": factor,
        "query_match": same_query,
        "category_match": same_category,
        "title_score": title_score,
    }


def _path(product: Product) -> set[str]:
    return set(map(str.strip, product.category_path.split(_PATH_SEPARATOR)))
