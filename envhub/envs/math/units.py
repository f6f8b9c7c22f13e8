"""The unit, or the name of what is counted, at the end of a result."""

import re

_SPELLINGS = (
    "mm millimeter millimetre",
    "cm centimeter centimetre",
    "m meter metre",
    "km kilometer kilometre",
    "in inch inches",
    "ft foot feet",
    "yd yard",
    "mi mile",
    "mg milligram",
    "g gm gram",
    "kg kilogram",
    "oz ounce",
    "lb pound",
    "ml milliliter millilitre",
    "l liter litre",
    "gal gallon",
    "ms millisecond",
    "s sec second",
    "min minute",
    "h hr hour",
    "day",
    "wk week",
    "month",
    "yr year",
    "usd dollar",
    "cent",
    "deg degree",
    "rad radian",
    "am",
    "pm",
)
UNIT_NAMES = {
    spelling + plural: names.split()[0]
    for plural in ("s", "")
    for names in _SPELLINGS
    for spelling in names.split()
    if not (plural and len(spelling) == 1)
}
"""Each spelling of a known unit, with its standard name."""

_OTHER_SHORT = ("sq", "cu", "cc", "st", "nd", "rd", "th", "hz", "kw", "kj", "pa")
_TRAILING = re.compile(
    r"(?P<number>.*?(?:\d|[})\]%]|\\pi))(?P<gap> *)"
    r"(?P<first>[A-Za-z]+)(?:[ ./]+[A-Za-z]+)*+\.? *(?:\^\{[23]\})?",
    re.DOTALL,
)
_BASE = re.compile(r"(\d+)_\{?(\d+)\}?")
_TEMPERATURE = re.compile(r"(?<=\\circ) ?[CF]$|(?<=\\circ\}) ?[CF]$")


def split_unit(latex: str) -> tuple[str, str]:
    """The result without its unit, and the standard name of the unit if it is a known one.

    Letters that may be variables stay, as in `7t`, `2ab` and `x + 2 m`.
    """
    latex = _TEMPERATURE.sub("", latex.strip())
    if found := _BASE.fullmatch(latex):
        return found[1], f"base {found[2]}"
    if not (found := _TRAILING.fullmatch(latex)):
        return latex, ""
    first = found["first"]
    word = first if first == "M" else first.lower()  # M may stand for a million
    has_variables = re.search(r"(?<![A-Za-z\\])[A-Za-z]", found["number"].rpartition("=")[2])
    is_known = word in UNIT_NAMES or word in _OTHER_SHORT
    if len(word) > 2:
        is_unit = is_known or bool(found["gap"])
    else:
        is_unit = is_known and not has_variables and (len(word) == 2 or bool(found["gap"]))
    return (found["number"], UNIT_NAMES.get(word, "")) if is_unit else (latex, "")
