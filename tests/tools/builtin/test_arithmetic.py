import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envhub import EnvHubError
from envhub.tools import calculator


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("0.1 + 0.2", "0.3"),
        ("2^10 - 7 % 4", "1021"),
        ("1,250 * 4 =", "5000"),
        ("max(1,250) + comb(5, 2)", "260"),
        ("10**30 + 1", f"{10**30 + 1}"),
        ("sqrt(2) * -pi", f"{math.sqrt(2) * -math.pi:.12g}"),
        ("round(2 / 3, 2)", "0.67"),
    ],
)
def test_the_calculator(expression, result):
    assert calculator(expression) == result


@given(st.lists(st.tuples(st.sampled_from("+-*/"), st.integers(1, 999)), max_size=8))
def test_the_calculator_agrees_with_exact_arithmetic(steps):
    text, value = "7", Fraction(7)
    for sign, n in steps:
        text = f"({text} {sign} {n})"
        value = {"+": value + n, "-": value - n, "*": value * n, "/": value / n}[sign]
    assert float(calculator(text)) == pytest.approx(float(value), rel=1e-11)


@pytest.mark.parametrize(
    "expression",
    [
        *("__import__('os')", "().__class__", "open(1)", "x", "'a' * 3", "1 if 1 else 2", "1j", ""),
        *("9**9**9", "factorial(10**9)", "1e999", "1/0", "(-8)**0.5", "(" * 400 + "1", "1+" * 600),
    ],
)
def test_the_calculator_refuses_all_else(expression):
    with pytest.raises(EnvHubError):
        calculator(expression)
