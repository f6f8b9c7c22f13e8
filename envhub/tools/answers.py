"""Whether two short answers say the same thing."""

import math
import re
import unicodedata
from decimal import Decimal
from fractions import Fraction

_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u00ab\u00bb", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | dict.fromkeys("\u00ad\u200b\u2060\ufeff", "")
    | {"\u2044": "/", "\u3002": "."}
)
_RAISED = re.compile("[\u207a\u207b]?[\u2070\u00b9\u00b2\u00b3\u2074-\u2079]+")
_FRACTION_SIGN = re.compile(r"(?<=\d)[\u00bc-\u00be\u2150-\u215e]")
_WRAPPED = re.compile(r"""(\*\*|["'`]) ?(\S.*?) ?\1""")
_FULL_STOP = re.compile(r"(?<=[^. ])\.$")
_MAX_WRAPPERS = 4

_AMOUNT = re.compile(r"([-+]?)([$€£¥]?)(.+?)( ?%)?")
_DECIMAL = re.compile(
    r"(?P<digits>(?:0|[1-9]\d*|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d+)?|\.\d+)"
    r"(?:(?:e| ?(?:[x*\u00d7\u00b7]|\\times|\\cdot) ?10\^)"
    r"(?P<power>[-+]?\d{1,3}|\{[-+]?\d{1,3}\}))?"
)
_FRACTION = re.compile(r"(?:([1-9]\d{0,17}) )?([1-9]\d{0,17})/([1-9]\d{0,17})")
_LATEX_FRACTION = re.compile(r"\\d?frac\{(\d+)\}\{(\d+)\}")
_PHONE_NUMBER = re.compile(r"\+\d{7,}")


def same_answer(answer: str, expected: str) -> bool:
    """Whether they differ only in case, spacing, quotes, a full stop or a number's spelling."""
    answer = plain_text(answer)
    expected = plain_text(expected)
    amount = _amount(answer)
    return answer == expected or (amount is not None and amount == _amount(expected))


def plain_text(text: str) -> str:
    """The text in lower case and one Unicode form, without outer quotes or a last full stop."""
    text = " ".join(plain_characters(text).casefold().split())
    for _ in range(_MAX_WRAPPERS):
        text = _FULL_STOP.sub("", text)
        if wrapped := _WRAPPED.fullmatch(text):
            text = wrapped[2]
    return text


def plain_characters(text: str) -> str:
    """The text in Unicode's NFKC form, with ASCII digits, quotes and minus signs.

    Powers and fractions are spelled out first, since NFKC alone would turn 10² into 102.
    """
    if text.isascii():
        return text
    text = _RAISED.sub(r"^{\g<0>}", text)
    text = _FRACTION_SIGN.sub(r" \g<0>", text)
    text = re.sub("(?<=\\d)(?=[\u2080-\u2089])", "_", text)
    text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    return re.sub(r"\d", lambda digit: str(int(digit[0])), text)


def _amount(text: str) -> tuple[str, Decimal | Fraction, bool] | None:
    """A number's currency, its value, and whether it is a percentage. None for other text."""
    found = _AMOUNT.fullmatch(text)
    if not found or _PHONE_NUMBER.fullmatch(text):
        return None
    sign, currency, number, percent = found.groups()
    value = _value(sign, number)
    return None if value is None else (currency, value, bool(percent))


def _value(sign: str, number: str) -> Decimal | Fraction | None:
    """A number's value. None for what only looks like one: the code 01234 or 0e12, the date 2/4."""
    if found := _DECIMAL.fullmatch(number):
        power = (found["power"] or "0").strip("{}")
        value = Decimal(f"{sign}{found['digits'].replace(',', '')}e{power}")
        return value if value or not found["power"] else None
    if found := _FRACTION.fullmatch(_LATEX_FRACTION.sub(r"\1/\2", number)):
        whole, numerator, denominator = map(int, found.groups("0"))
        is_reduced = denominator > 1 and math.gcd(numerator, denominator) == 1
        if is_reduced and not (whole and numerator > denominator):
            return Fraction(f"{sign}{whole * denominator + numerator}/{denominator}")
    return None
