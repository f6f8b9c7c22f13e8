"""The original reward's fuzzy comparison of attributes and options."""

import re
from difflib import SequenceMatcher

_THRESHOLD = 85
_LATIN_1 = dict.fromkeys(range(0x80, 0x100))
_WORD = re.compile(r"\w+")

_COLORS = frozenset({
    "alabaster", "apricot", "aqua", "ash", "asphalt", "azure", "banana", "beige", "black", "blue",
    "blush", "bordeaux", "bronze", "brown", "burgundy", "camel", "camo", "caramel", "champagne",
    "charcoal", "cheetah", "chestnut", "chocolate", "christmas", "coffee", "cognac", "copper",
    "coral", "cranberry", "cream", "crystal", "dark", "denim", "eggplant", "elephant", "espresso",
    "fuchsia", "gold", "granite", "grape", "graphite", "grass", "gray", "green", "grey", "heather",
    "indigo", "ivory", "ivy", "khaki", "lavender", "lemon", "leopard", "light", "lilac", "lime",
    "magenta", "maroon", "mauve", "merlot", "midnight", "mint", "mocha", "multicolor", "mushroom",
    "mustard", "natural", "navy", "nude", "olive", "orange", "peach", "pewter", "pink", "plum",
    "purple", "rainbow", "red", "rose", "royal", "rust", "sand", "sapphire", "seashell", "silver",
    "skull", "slate", "steel", "stone", "stonewash", "sunflower", "tan", "taupe", "teal", "tiger",
    "turquoise", "violet", "walnut", "wheat", "white", "wine", "yellow",
})  # fmt: skip


def option_words(option: str | tuple[str, str]) -> frozenset[str]:
    """The words by which an option is compared, after the original's color rule.

    A text that contains a color, even inside a word, becomes that color. A (group, value) pair
    does so only if a member equals one; otherwise it is compared as Python's text for the tuple.
    """
    if isinstance(option, str):
        return words(min(filter(option.__contains__, _COLORS), default=option))
    return words(min(_COLORS.intersection(option), default=str(option)))


def words(text: str) -> frozenset[str]:
    """The lower-case words of a text, without the Latin-1 characters that thefuzz drops."""
    if not text.isascii():
        text = text.translate(_LATIN_1)
    return frozenset(map(str.lower, _WORD.findall(text)))


def similar(offered: frozenset[str], wanted: frozenset[str]) -> bool:
    """Whether thefuzz 0.19's `token_set_ratio`, over difflib, exceeds 85. Order matters."""
    if not offered or not wanted:
        return False
    if offered <= wanted or wanted <= offered:
        return True
    if offered.isdisjoint(wanted):
        return _close(" ".join(sorted(offered)), " ".join(sorted(wanted)))
    shared = sorted(offered & wanted)
    first = " ".join(shared + sorted(offered - wanted))
    second = " ".join(shared + sorted(wanted - offered))
    common = " ".join(shared)
    return _close(first, second) or _close(common, first) or _close(common, second)


def _close(a: str, b: str) -> bool:
    # Upper bounds on the matched characters settle most pairs without difflib, which is slow.
    needed = _THRESHOLD * (len(a) + len(b)) / 200
    if len(a) <= needed or len(b) <= needed or len(a) - len(set(a).difference(b)) <= needed:
        return False
    if sum([min(a.count(char), b.count(char)) for char in set(a)]) <= needed:
        return False
    return round(100 * SequenceMatcher(None, a, b).ratio()) > _THRESHOLD
