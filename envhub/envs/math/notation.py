"""Finding the result in an answer, and writing it as LaTeX.

math-verify's own search takes a number out of its context: it finds 7 in `7 million` and in
`7 sqrt(3)`. Here a result is a whole stretch of math, and only its unit is taken off.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from latex2sympy2_extended.math_normalization import extract_boxed_content

from envhub.envs.math.units import UNIT_NAMES, split_unit
from envhub.tools.answers import plain_characters

_POWERS = {"hundred": 2, "thousand": 3, "lakh": 5, "million": 6, "crore": 7, "billion": 9}
_POWERS |= {"trillion": 12, "quadrillion": 15, "quintillion": 18}
_POWERS |= {"mil": 6, "mln": 6, "mn": 6, "bn": 9, "bln": 9, "grand": 3}
_SCALE = rf"(?:{'|'.join(_POWERS)})s?\b"
_FUNCTIONS = "sin|cos|tan|cot|csc|arcsin|arccos|arctan|sinh|cosh|tanh|log|ln|exp"
_SPACE = r"(?:\s|\\[ ,;:!]|~|\\q?quad\b)"
_TEXT = r"\\(?:text(?:rm|bf|it|normal)?|math(?:rm|bf|it)|mbox)\s*"
_AFTER_NUMBER = r"(?<=[\d})$])"
_BEFORE_NUMBER = r"(?=[-$(]*(?:\.?\d|\\))"
_SCIENTIFIC = re.compile(r"(?<![\w.])(\d+\.?\d*|\.\d+)[eE]\+?(-?)0*(\d+)(?![\w]|\.\d)")
_EULER = re.compile(r"(?<![A-Za-z\\.'])e(?![A-Za-z.])")


def _one_space(found: re.Match[str]) -> str:
    """One space or line break for a run of them. The `\\\\` that ends a matrix's row stays."""
    return found[0] if found[0] == "\\\\" else "\n" if "\n" in found[0] else " "


def _repeating(found: re.Match[str]) -> str:
    """A repeating decimal as a fraction."""
    whole, fixed, cycle = found.groups()
    above = int(whole + fixed + cycle) - int(whole + fixed or "0")
    return rf"\frac{{{above}}}{{{'9' * len(cycle)}{'0' * len(fixed)}}}"


# Words such as `twice` and `thirds` change the number beside them. They become this unknown factor.
_CHANGED = r" \\chi "
_REWRITES = tuple(
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in (
        (r"(?<=[\d)])\*\*(?=[(-]?\d)|(?<=\b[a-z])\*\*(?=[(-]?\d)", "^"),
        (r"\*\*|`|####", ""),
        (r"(?<![\d.])(\d{0,30})\.(\d{0,30})\\(?:overline|bar)\{(\d{1,30})\}", _repeating),
        (r"\b([ap])\.m\b\.?", r"\1m"),
        ("\u00d7|\u00b7|\u22c5", r" \\times "),
        ("\u00f7", r" \\div "),
        ("\u03c0|(?<![a-z\\\\])pi\\b", r"\\pi "),
        ("\u221e", r"\\infty "),
        ("\u00b0", r"^{\\circ}"),
        ("\u221a|\\b(?:the )?square root of\\b", " sqrt "),
        (rf"(?:\\\\)|{_SPACE}+", _one_space),
        (r"(?<![\d.])[1-9]\d{0,2}(?: \d{3})+(?![\d/])", lambda found: found[0].replace(" ", "")),
        (r"(?<=\d) (\d+)/(\d+)", r"\\frac{\1}{\2}"),
        (r"\^ ?([-+]?\d+(?:\.\d+)?)", r"^{\1}"),
        (r"(?<=\d) ?x ?(?=10\^)", r" \\times "),
        (r"\\?(?<![a-z])sqrt ?(?:\(((?:[^()]|\([^()]*\))*)\)|(\d+(?:\.\d+)?))", r"\\sqrt{\1\2}"),
        (r"(?<![a-z\\])sqrt\b ?", r"\\sqrt"),
        (rf"(?<![a-z\\])({_FUNCTIONS})(?= ?[(\d\\_^]| [a-z]\b)", r"\\\1"),
        (r"(?<=[\d})$ ])(?:per ?cent|pct)\b|\\?%", r"\\%"),
        (rf"(?:\bnegative|\bminus) {_BEFORE_NUMBER}", "-"),
        (rf"{_AFTER_NUMBER} plus {_BEFORE_NUMBER}", " + "),
        (rf"{_AFTER_NUMBER} (?:times|multiplied by) {_BEFORE_NUMBER}", r" \\times "),
        (rf"{_AFTER_NUMBER} (?:over|divided by) {_BEFORE_NUMBER}", "/"),
        (r"(?<=\d) and (?:a|one)[ -]half\b", r"\\frac{1}{2}"),
        (rf", not {_BEFORE_NUMBER}", ". not "),
        (rf"{_AFTER_NUMBER} squared\b", "^{2}"),
        (rf"{_AFTER_NUMBER} cubed\b", "^{3}"),
        (r"(?<![\d.,/^])(\d{1,9}) dozens?\b", lambda found: str(12 * int(found[1]))),
        (rf"{_AFTER_NUMBER}[ -]?dozens?\b", r" \\times 12"),
        (
            rf"{_AFTER_NUMBER}[ -]?(?:usd |eur |dollars )?((?:{_SCALE} ?)+)",
            lambda found: rf" \times 10^{{{_power_of(found[1])}}} ",
        ),
        (
            rf"{_AFTER_NUMBER}[ -](?:halves|thirds|(?:four|fif|six|seven|eigh|nin|ten)ths|factorial"
            rf"|(?:{'|'.join(_POWERS)})ths?|[a-z]+illions?|and (?:a|one) (?:third|quarter)"
            r"|or (?:more|less|fewer)|to the \w+ power|to the power(?: of)?|per mille|to(?= \d)"
            r"|(?:times|plus|minus|over) (?:[b-z]|two|three|four|five|six|seven|eight|nine|ten))\b",
            _CHANGED,
        ),
        (
            r"\b(?:not|isn't|than|at least|at most|twice|double|triple|root|"
            rf"(?:half|third|quarter|root|square|cube|log|reciprocal) of) {_BEFORE_NUMBER}",
            _CHANGED,
        ),
        (  # a factor just after a box belongs to it
            r"(\\boxed\{(?:[^{}]|\{[^{}]*\})*)\}(\$*|\\\)|\\\]) *"
            r"(\\times 1(?:2|0\^\{-?\d+\})|\\sqrt\{\w+\}|\\pi|\\chi)",
            r"\1 \3}\2",
        ),
    )
)
_AMOUNT_IN_TEXT = re.compile(rf"{_TEXT}\{{( *-?\d[^{{}}]*)\}}")
_SYMBOL_IN_TEXT = re.compile(
    rf"(?<=[\d}}]){_SPACE}*\\(?:text|mathrm|mbox)\{{{_SPACE}*([A-Za-z]{{1,2}}) *\}}(?=[}}$ ]*$)"
)
_FACTORS = ("k", "M", "B", "bn", "mn", "e", "i", "j", "x", "pi")
_WORDS_IN_TEXT = re.compile(rf"(?<=[\d}}]){_SPACE}*{_TEXT}\{{([A-Za-z][A-Za-z ./]*| [^{{}}]*)\}}")
_DELIMITED = r"\$\$(.+?)\$\$|\\\[(.+?)\\\]|\\\((.+?)\\\)|(?<![\\\d])\$((?:\\\$|[^$\n])+?)\$(?!\d)"
_SHORT_WORDS = r"[ai](?= [a-z]{2}| \d)|an|as|at|be|by|he|if|in|is|it|my|no|of|on|so|to|we"
_TOKEN = re.compile(
    rf"{_DELIMITED}"
    rf"|(?P<kept>{_TEXT}\{{[^{{}}]*\}}|\\(?:begin|end)\{{\w+\}}|\\[a-z]+"
    rf"|(?<=[\d}})$,]) (?:and|or) (?=[-$\d\\(]|[a-z] ?=))"
    rf"|(?P<prose>-?(?<![a-z\d])(?:[a-z]+'[a-z]+|[a-z]{{3,}}|{_SHORT_WORDS})\b"
    rf"(?:/[a-z]+)?(?:\^\{{[23]\}})?|[.:;?](?= |$)|\n|[\u3000-\u9fff]+)",
    re.IGNORECASE | re.DOTALL,
)
_ANSWER_CHARS = 50  # how far a result may stand from the word "answer"


class Quantity(NamedTuple):
    """A result in LaTeX. `unit` is the standard name of a known unit, or else empty."""

    latex: str
    unit: str


def rewritten(answer: str, expected: str) -> tuple[str, str]:
    """Both texts, with the math that is in words, Unicode or a program's notation as LaTeX."""
    texts = [plain_characters(text) for text in (answer, expected)]
    scientific = [_SCIENTIFIC.sub(r"\1 \\times 10^{\2\3}", text) for text in texts]
    if not any(map(_EULER.search, scientific)):  # beside `2e - 1`, `2e-1` is not 0.2
        texts = scientific
    return _as_latex(texts[0]), _as_latex(texts[1])


def whole_result(text: str) -> Quantity:
    """The last box of a rewritten text, or else all of it."""
    return Quantity(*split_unit(extract_boxed_content(text, mode="last").strip().strip("$")))


def result_in(text: str) -> Quantity:
    """The last box of a rewritten text, the math after the word "answer", or the last math."""
    if re.search(r"\\(?:boxed|fbox)", text):
        return whole_result(text)
    stretches = [*_stretches(text)]
    if not stretches:
        return Quantity("", "")
    marks = [mark.end() for mark in re.finditer("answer", text, re.IGNORECASE)]
    named = (s for at in reversed(marks) for s in stretches if 0 <= s.start - at <= _ANSWER_CHARS)
    chosen = next(named, stretches[-1])
    latex, unit = split_unit(chosen.latex)
    next_word = re.match(r" ?([A-Za-z]*)", text[chosen.end :])
    return Quantity(latex, unit or UNIT_NAMES.get(next_word[1].lower() if next_word else "", ""))


class _Stretch(NamedTuple):
    start: int
    end: int
    latex: str


def _stretches(text: str) -> Iterator[_Stretch]:
    """The math between words and the ends of sentences."""
    cuts = [token.span() for token in _TOKEN.finditer(text) if token["prose"]]
    starts = [0, *(end for _, end in cuts)]
    ends = [*(start for start, _ in cuts), len(text)]
    for start, end in zip(starts, ends, strict=True):
        part = text[start:end]
        if not cuts or re.search(r"[\d$\\]|[a-z] ?[-+*/^=] ?[a-z]", part):
            part = re.sub(r"\\?\$|(?<!\\)\\[][()]|[€£¥]", "", part)
            yield _Stretch(start, end, _trimmed(part) if cuts else _unannounced(part))


def _trimmed(part: str) -> str:
    """Math without the punctuation of the sentence around it."""
    part = _unannounced(part).rstrip(" ,!")
    excess = part.count("(") + part.count("[") - part.count(")") - part.count("]")
    if excess:
        part = part.strip("( " if excess > 0 else ") ")
    return rf"\chi {part}" if part.startswith("+ ") else part  # a word is the other summand


def _unannounced(part: str) -> str:
    return re.sub(r"^(?:[ ,=\u2248]|\\approx)+", "", part).rstrip()


def _as_latex(text: str) -> str:
    text = re.sub(r"(?<=\d)(?:\{,\}|,\\!\s*|_)(?=\d{3})", "", text)
    text = _AMOUNT_IN_TEXT.sub(r"\1", text)
    text = _SYMBOL_IN_TEXT.sub(_as_unit, text)
    text = _WORDS_IN_TEXT.sub(lambda found: f" {found[1]} ", text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text.strip()


def _as_unit(symbol: re.Match[str]) -> str:
    """Upright letters after a number are a unit, as in `5 \\text{ N}`, unless they are a factor."""
    is_known = symbol[1] in _FACTORS or symbol[1].lower() in UNIT_NAMES
    return symbol[0] if is_known else " units"


def _power_of(words: str) -> int:
    return sum(_POWERS[word.removesuffix("s")] for word in words.lower().split())
