"""Arithmetic on a parsed expression. Nothing is executed."""

import ast
import math
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from envhub.errors import EnvHubError

_Number = Fraction | float
_MAX_CHARS = 1_000
_MAX_BITS = 4_096
_SIGNS = str.maketrans({"^": "**", "\u00d7": "*", "\u00f7": "/", "\u2212": "-", "$": ""})
_CONSTANTS = {"pi": math.pi, "e": math.e}


def _power(base: _Number, exponent: _Number) -> _Number:
    if isinstance(base, Fraction) and isinstance(exponent, Fraction) and exponent.denominator == 1:
        if (_bits(base) - 1) * abs(exponent.numerator) > _MAX_BITS:
            raise OverflowError
        return base ** int(exponent)
    return math.pow(base, exponent)


def _of_counts(function: Callable[..., int], most: float = math.inf) -> Callable[..., int]:
    def checked(*values: _Number) -> int:
        if any(value != int(value) for value in values):
            raise ValueError(f"{function.__name__} takes whole numbers")
        if any(abs(int(value)) > most for value in values):
            raise OverflowError
        return function(*map(int, values))

    return checked


def _round(value: Any, digits: _Number = 0) -> Any:
    return round(value, max(min(int(digits), 100), -100))


OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_PLAIN = "sqrt exp log log2 log10 sin cos tan asin acos atan floor ceil"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in _PLAIN.split()},
    **{name: _of_counts(getattr(math, name)) for name in ("gcd", "lcm")},
    **{name: _of_counts(getattr(math, name), _MAX_BITS) for name in ("factorial", "comb", "perm")},
    "abs": abs,
    "min": min,
    "max": max,
    "round": _round,
}


def calculator(expression: str) -> str:
    """Work out an arithmetic expression.

    Args:
        expression: Numbers, + - * / // % ^, brackets, and functions such as sqrt, log and comb.
    """
    if len(expression) > _MAX_CHARS:
        raise EnvHubError(f"the expression has over {_MAX_CHARS:,} characters")
    text = " ".join(expression.translate(_SIGNS).split()).removesuffix("=")
    if not re.search(r"[A-Za-z]\w*\(", text):  # between arguments, a comma means something else
        text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)
    try:
        if not re.fullmatch(r"[\w .,()+*/%-]*", text):
            raise SyntaxError
        value = _evaluate(ast.parse(text, mode="eval").body)
        is_whole = isinstance(value, Fraction) and value.denominator == 1
        return str(value) if is_whole else f"{float(value):.12g}"
    except (SyntaxError, RecursionError, MemoryError):
        raise EnvHubError("this is no arithmetic expression") from None
    except ZeroDivisionError:
        raise EnvHubError("division by zero") from None
    except OverflowError:
        raise EnvHubError("a number is too large") from None
    except (ValueError, TypeError) as error:
        raise EnvHubError(str(error)) from None


def _evaluate(node: ast.expr) -> _Number:
    """The value of an expression. It is an exact fraction, until a function gives a float."""
    value: Any
    match node:
        case ast.Constant(int() | float() as number) if not isinstance(number, bool):
            value = Fraction(repr(number)) if math.isfinite(number) else number
        case ast.Name(name) if name in _CONSTANTS:
            value = _CONSTANTS[name]
        case ast.UnaryOp(sign, operand) if type(sign) in OPERATORS:
            value = OPERATORS[type(sign)](_evaluate(operand))
        case ast.BinOp(left, sign, right) if type(sign) in OPERATORS:
            value = OPERATORS[type(sign)](_evaluate(left), _evaluate(right))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            value = _FUNCTIONS[name](*map(_evaluate, arguments))
        case ast.Name(name) | ast.Call(ast.Name(name), _, []):
            known = ", ".join([*_CONSTANTS, *_FUNCTIONS])
            raise ValueError(f"{name} is unknown; there are {known}")
        case _:
            raise SyntaxError
    if isinstance(value, float):
        if not math.isfinite(value):
            raise OverflowError
        return value
    exact = Fraction(value)
    if _bits(exact) > _MAX_BITS:
        raise OverflowError
    return exact


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())
