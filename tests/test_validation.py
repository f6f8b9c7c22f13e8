import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pydantic
import pytest

from envhub import ConfigError, DataError
from envhub.validation import NonNegativeFloat, PositiveInt, parse, validated


@validated
def draw(count: PositiveInt | Literal["all"] = 1, *, rate: NonNegativeFloat | None = None, x=None):
    return count, rate


@dataclass(frozen=True)
@validated
class Window:
    turns: PositiveInt = 1
    mode: Literal["first", "last"] = "last"


@dataclass(frozen=True)
class OwnWindow(Window):
    label: str = ""


class Row(pydantic.BaseModel, extra="forbid"):
    sizes: list[int]


@pytest.mark.parametrize("count", [3, np.int64(3), "all"])
@pytest.mark.parametrize("rate", [None, 0, 0.5, np.float32(0.5)])
def test_good_arguments_arrive_unconverted(count, rate):
    given_count, given_rate = draw(count, rate=rate)
    assert given_count is count
    assert given_rate is rate


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: draw(0), "count must be greater than or equal to 1 or 'all', not 0"),
        (lambda: draw(True), "count must be a valid integer or 'all', not True"),
        (lambda: draw(2.0), "count must be a valid integer or 'all', not 2.0"),
        (lambda: draw(rate="1"), "rate must be a valid number, not '1'"),
        (lambda: draw(rate=math.inf), "rate must be a finite number, not inf"),
        (lambda: Window(mode="x"), "Window: mode must be 'first' or 'last', not 'x'"),
        (lambda: OwnWindow(0), "OwnWindow: turns must be greater than or equal to 1, not 0"),
    ],
)
def test_a_bad_argument_is_named_with_its_value(call, message):
    with pytest.raises(ConfigError) as raised:
        call()
    assert str(raised.value) == message


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({}, "line 3: sizes is missing"),
        ({"sizes": [], "size": 1}, "line 3: size is not a known key"),
        ({"sizes": [1, None]}, "line 3: sizes.1 must be a valid integer, not None"),
    ],
)
def test_bad_data_is_named_with_its_place(data, message):
    with pytest.raises(DataError) as raised:
        parse(Row, data, "line 3")
    assert str(raised.value) == message


def test_the_decorator_in_the_wrong_place_does_not_pass_in_silence():
    with pytest.raises(TypeError, match="beneath"):
        validated(OwnWindow)


def test_extra_positional_arguments_are_not_taken_for_keyword_ones():
    @validated
    def add(*values, scale: PositiveInt = 1):
        return scale * sum(values)

    assert add(-1, -2, scale=2) == -6


def test_numpys_numbers_are_accepted_inside_containers():
    @validated
    def total(counts: dict[str, list[PositiveInt]]):
        return sum(counts["books"])

    assert total({"books": [np.int64(1), 2]}) == 3
