"""Comparing an answer with the expected result. Only the checker's own process imports this."""

import logging
from dataclasses import replace
from decimal import Decimal
from typing import Any

import math_verify
import sympy
from math_verify import grader
from sympy.core.evalf import PrecisionExhausted

from envhub.envs.math.notation import Quantity, result_in, rewritten, whole_result

_LATEX = math_verify.LatexExtractionConfig()
_LATEX = replace(_LATEX, normalization_config=replace(_LATEX.normalization_config, units=False))
_ROUNDED_DIGITS = 5  # the fewest significant digits of a decimal that stands for another number
_ROUNDING_ERROR = sympy.Rational("5e-7")
_FLOAT_DIGITS = range(15, 18)  # as a program prints 0.1 + 0.2
_FLOAT_ERROR = sympy.Rational("5e-16")
_ZERO_DIGITS = 300  # a difference that cancels to this many digits is 0

_numeric_eq = grader.sympy_numeric_eq
_symbolic_eq = grader.sympy_symbolic_eq


def install() -> None:
    """Make math-verify compare numbers exactly, also inside sets, intervals and equations.

    Its settings can't: it rounds to a fixed number of places, so all tiny numbers are equal.
    """
    logging.getLogger("math_verify").setLevel(logging.CRITICAL)
    grader.sympy_numeric_eq = _same_number
    grader.sympy_symbolic_eq = lambda one, other: _symbolic_eq(_exact(one), _exact(other))


def compare(answer: str, expected: str) -> bool:
    """Whether the result in `answer` equals the expected one, in the same unit if both have one."""
    answer, expected = rewritten(answer, expected)
    wanted = whole_result(expected)
    gold = _parse(wanted)
    results = [result_in(answer)]
    if not (gold and getattr(gold[0], "is_number", False)):  # letters may be names or variables
        results.append(whole_result(answer))
    return any(
        _is_equal(gold, _parse(result))
        for result in dict.fromkeys(results)
        if result.unit == wanted.unit or not (result.unit and wanted.unit)
    )


def _parse(result: Quantity) -> list[Any]:
    boxed = f"\\boxed{{{result.latex}}}"
    return list(math_verify.parse(boxed, [_LATEX], extraction_mode="first_match"))


def _is_equal(gold: list[Any], found: list[Any]) -> bool:
    if gold and found and _is_plain_number(gold[0]) and _is_unevaluated(found[0]):
        return False
    return bool(math_verify.verify(gold, found))


def _is_plain_number(result: Any) -> bool:
    return bool(getattr(result, "is_Number", False))


def _is_unevaluated(result: Any) -> bool:
    """Whether a calculation is left in it. math-verify would reward a copy of the question."""
    if getattr(result, "is_Equality", False):  # one side at least must be worked out
        return all(side.is_Symbol or _is_unevaluated(side) for side in result.args)
    if getattr(result, "is_FiniteSet", False):
        return any(map(_is_unevaluated, result.args))
    if not getattr(result, "is_number", False) or result.is_Number:
        return False
    if result.is_Pow and result.base == 10 and result.exp.is_Integer:
        return False
    scales = [a for a in result.args if not a.is_Number and a != -1]
    is_scaled = result.is_Mul and len(scales) == 1 and len(set(result.args) - {-1}) <= 2
    return not (is_scaled and (scales[0].args[:1] == (10,) or str(scales[0]) == "1/100"))


def _same_number(one: Any, other: Any, *settings: int) -> bool:
    """Whether two numbers are equal. 25% equals both 0.25 and 25, as datasets write either."""
    if one.is_Matrix or other.is_Matrix:  # math-verify comes back here for each pair of elements
        return bool(one.is_Matrix and other.is_Matrix and _numeric_eq(one, other, *settings))
    percents = [grader.get_pct_val(number) for number in (one, other)]
    if percents.count(None) == 1 and _same_value(
        grader.get_pct_val(one, one), grader.get_pct_val(other, other)
    ):
        return True
    return _same_value(one, other)


def _same_value(one: Any, other: Any) -> bool:
    if not (one.is_number and other.is_number):
        return False
    difference = _exact(one).doit() - _exact(other).doit()
    try:
        distance = abs(difference.evalf(30, maxn=_ZERO_DIGITS, strict=True))
    except PrecisionExhausted:
        return True
    if not distance.is_finite:
        return False
    return bool(distance.is_zero or distance < max(_tolerance(one, other), _tolerance(other, one)))


def _tolerance(number: Any, other: Any) -> Any:
    """How far a decimal may be from `other`, as 0.333333 is from 1/3."""
    if len(decimals := number.atoms(sympy.Float)) != 1:
        return 0
    digits = "".join(map(str, Decimal(str(*decimals)).as_tuple().digits)).strip("0")
    size = abs(_exact(number).doit().evalf(30))
    tolerance = 0
    if len(digits) >= _ROUNDED_DIGITS and not other.has(sympy.Float) and not other.is_Integer:
        tolerance = size / int(digits)  # a unit of its last digit
    if len(digits) in _FLOAT_DIGITS:
        tolerance = max(tolerance, size * _FLOAT_ERROR)
    return min(tolerance, _ROUNDING_ERROR)


def _exact(result: Any) -> Any:
    """The result with each decimal as the fraction that it spells."""
    return result.xreplace({f: sympy.Rational(str(f)) for f in result.atoms(sympy.Float)})
