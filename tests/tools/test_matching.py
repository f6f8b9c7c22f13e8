import pytest
from hypothesis import given
from hypothesis import strategies as st

from envhub.tools import Attempt, exact_match


def matches(answer, expected, question=""):
    return exact_match(Attempt({"answer": expected}, question, answer))


@pytest.mark.parametrize(
    "spellings",
    [
        ("Lyon", "lyon.", '"Lyon".', "\u201cLyon.\u201d", "**Lyon**", "`Lyon`", "\uff2cyon\u3002"),
        ("O'Hare", "'O\u2019Hare'"),
        ("Café", "CAFE\u0301"),
        ("01234", "01234."),
        ("1234", "1,234", "+1234", "1234.0", "1234.", "1.234e3", "\u0661\u0662\u0663\u0664"),
        ("0.001", ".001", "1e-3", "1E-03", r"1 \times 10^{-3}", "1\u00d710⁻³", "1/1000"),
        ("-0.5", "\u22120.50", "-1/2", r"-\frac{1}{2}", "-½"),
        ("1.5", "1½", "1 1/2"),
        ("50%", "50.0 %"),
        ("$1,000", "$1000.00"),
    ],
)
def test_spellings_of_one_answer_match(spellings):
    assert all(matches(answer, expected) for answer in spellings for expected in spellings)


@pytest.mark.parametrize(
    "answers",
    [
        ("1234", "01234", "001234", "1_234", "12,34", "-1234", "$1234", "1234%", "1234 million"),
        ("0", "00", "0e12", "0e34"),
        ("+4915112345", "4915112345"),
        ("1.2", "1.2.0", "v1.2"),
        ("102", "10²", "10₂"),
        ("11/2", "1½"),
        ("1/2", "2/4", "01/02"),
        ("1/3", "0.333333"),
        ("1e-400", "2e-400", "0"),
        ("1" + "0" * 40, "1" + "0" * 39 + "1"),
        ("5", ".5", '5"', "5!", "5..."),
        (".", "?", '""', "..."),
        ("C", "C++", "C#"),
        ("resume", "résumé"),
    ],
)
def test_different_answers_do_not_match(answers):
    assert all(matches(a, b) == (a == b) for a in answers for b in answers)
    assert not any(matches("", expected) for expected in answers)


def test_the_question_tells_a_version_from_an_amount():
    assert matches("3.1", "3.10", "What does it cost?")
    assert matches("3.10.", "3.10", "Which version added it?")
    assert not matches("3.1", "3.10", "Which version added it?")
    assert not matches("3.10", "3.1", "Which version added it?")


@given(st.floats(allow_nan=False, allow_infinity=False), st.floats())
def test_a_number_of_a_json_file_matches_only_its_own_value(expected, other):
    assert matches(repr(other), ["none", expected]) == (other == expected)
    assert matches(f'"{expected!r}".', expected)
