import asyncio
import enum
import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from envhub import ConfigError, Fault
from envhub.tools import Attempt, Call, tool
from envhub.tools.calls import BadCall, read_calls
from envhub.tools.toolbox import Toolbox


@dataclass
class Seat:
    row: int


def book(
    city: str,
    nights: Annotated[int, pydantic.Field(ge=1)],
    /,
    attempt: Attempt,
    *,
    room: Literal["single", "double"] = "single",
    schema: list[Seat] | None = None,
) -> dict:
    """Book a room.

    Args:
        city: Where to
            stay.
        nights: How long.
    """
    attempt.state["booked"] = city
    return {"city": city, "nights": nights, "room": room, "seats": schema}


def run(function, action, attempt=None):
    return Toolbox([function]).call(read_calls(action)[0], attempt)


def test_the_schema_comes_from_the_signature_and_the_docstring():
    [schema] = Toolbox([book]).schemas
    described = schema.json_schema()
    properties = described["parameters"]["properties"]
    assert (described["name"], described["description"]) == ("book", "Book a room.")
    assert [*properties] == ["city", "nights", "room", "schema"]
    assert described["parameters"]["required"] == ["city", "nights"]
    assert properties["city"] == {"type": "string", "description": "Where to stay."}
    assert properties["nights"] == {"type": "integer", "minimum": 1, "description": "How long."}
    assert properties["room"]["enum"] == ["single", "double"]


def test_arguments_are_converted_and_the_attempt_is_passed():
    attempt, arguments = Attempt({}), {"city": "Oslo", "nights": "2", "schema": [{"row": 4}]}
    result = Toolbox([book]).call(Call("book", arguments), attempt)
    assert json.loads(result.text) == {
        "city": "Oslo", "nights": 2, "room": "single", "seats": [{"row": 4}]
    }  # fmt: skip
    assert (attempt.state, attempt.calls[0][1]) == ({"booked": "Oslo"}, result.text)


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (Call("bok", {}), "Did you mean 'book'"),
        (Call("book", {"city": "Oslo"}), "nights: Field required"),
        (Call("book", {"city": "Oslo", "nights": 0}), "nights: Input should be greater"),
        (Call("book", {"city": "Oslo", "nights": 1, "room": "suite"}), "room: Input should be"),
        (Call("book", {"city": "Oslo", "nights": 1, "attempt": {}}), "attempt: Extra inputs"),
        (Call("book", "Oslo"), 'Write it as {"name": "book"'),
    ],
)
def test_a_wrong_call_is_explained_and_does_not_run(call, told):
    attempt = Attempt({})
    result = Toolbox([book]).call(call, attempt)
    assert told in result.text
    assert (result.valid, attempt.state, attempt.calls) == (False, {}, [])


def test_an_exception_is_told_to_the_agent_but_a_fault_is_not():
    def fail(kind: str):
        raise {"key": KeyError("x"), "exit": SystemExit(3), "fault": Fault("down")}[kind]

    assert run(fail, "fail[key]") == ("Error: KeyError: 'x'", True)
    assert run(fail, "fail[exit]") == ("Error: SystemExit: 3", True)
    with pytest.raises(Fault, match="down"):
        run(fail, "fail[fault]")


def stubborn(seconds: float):
    for _ in range(3):
        try:
            time.sleep(seconds)
        except Exception:
            continue
    return "woke"


async def patient(seconds: float):
    await asyncio.sleep(seconds)
    return "woke"


@pytest.mark.parametrize("function", [stubborn, patient])
@pytest.mark.parametrize("in_thread", [False, True])
def test_a_call_is_given_up_at_its_timeout(function, in_thread):
    def attempt(seconds, timeout):
        call = partial(run, tool(function, name="nap", timeout=timeout), f"nap[{seconds}]")
        with ThreadPoolExecutor(1) as pool:
            return (pool.submit(call).result() if in_thread else call()).text

    assert attempt(2, timeout=0.05) == "Error: nap took over 0.05 s."
    assert attempt(0, timeout=60) == "woke"


def test_a_long_result_loses_its_middle():
    text = run(tool(lambda: "a" * 5000 + "z" * 5000, name="long"), "long[]").text
    assert text == f"{'a' * 2000}\n[6,000 characters left out]\n{'z' * 2000}"


@pytest.mark.parametrize(
    ("tools", "problem"),
    [
        ([book, book], "two tools are named 'book'"),
        ([lambda: 1], "can't be named"),
        ([print], "can't make a tool of print"),
        (["book"], "a tool is a function"),
    ],
)
def test_what_can_be_no_tool_is_refused(tools, problem):
    with pytest.raises(ConfigError, match=problem):
        Toolbox(tools)


def echo(text: str, times: int = 1):
    return json.dumps([text, times])


@given(st.text(), st.none() | st.integers())
def test_a_call_survives_the_way_through_an_action(text, times):
    box, arguments = (
        Toolbox([echo], 10**6),
        {"text": text} | ({} if times is None else {"times": times}),
    )
    action = box.schemas[0].action(**arguments)
    assert box.schemas[0].arguments_of(action) == arguments
    assert json.loads(box.call(*read_calls(action)).text) == [text, 1 if times is None else times]


@pytest.mark.parametrize("action", ["", "[]", "{}", "[" * 50_000, '{"name": 3}', "a b[c]", "null"])
def test_other_text_is_no_call(action):
    with pytest.raises(BadCall):
        read_calls(action)


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


def test_choices_and_fields_are_spelt_out_for_the_agent():
    def paint(colour: Colour):
        return colour.name

    painting, booking = Toolbox([paint, book]).schemas
    assert painting.patterns == ("paint[red]", "paint[blue]")
    assert run(paint, "paint[blue]").text == "BLUE"
    assert booking.arguments["schema"] == '(optional, JSON list of JSON {"row": integer})'


def test_an_async_tool_that_blocks_costs_no_other_its_time():
    async def rude():
        time.sleep(1)

    assert "took over" in run(tool(rude, timeout=0.05), "rude[]").text
    assert run(tool(patient, timeout=0.5), "patient[0]").text == "woke"
