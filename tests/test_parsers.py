"""Whatever a parser is given, it answers or raises its own error.

Each starts from texts that it accepts, which are then damaged. Parsers of whole files, and round
trips, are tested beside their modules.
"""

import contextlib
import json
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envhub import ConfigError, DataError, EnvHubError
from envhub.actions import ActionSchema, as_pattern, fill_slots
from envhub.agents.sampling.tool_calls import parse_calls
from envhub.envs.gaia.scoring import is_right
from envhub.envs.mobile.apps.editor import read_time
from envhub.envs.webshop.content.products import parse_product
from envhub.envs.webshop.text.words import split_words
from envhub.gui.actions import Action, BadAction
from envhub.gui.mai_ui import read_grounding, read_reply
from envhub.gui.uiautomator import read_dump
from envhub.integrations.datasets.readers.dialects.rows import read_chat
from envhub.integrations.settings.short_names import read_pairs
from envhub.io.urls import parse_url
from envhub.tools.builtin.arithmetic import calculator
from envhub.tools.calls import BadCall, read_calls
from envhub.validation import check_template

CALL = '{"name": "add", "arguments": {"a": 1, "b": [2.5, "x"]}}'
TAP = '{"name": "mobile_use", "arguments": {"action": "click", "coordinate": [10, 20]}}'
DRAG = TAP.replace('"click", "', '"drag", "start_coordinate": [1, 2], "end_')
NODE = '<node text="a" checkable="true" bounds="[0,0][9,9]">{}</node>'
PRODUCT = dict.fromkeys(("asin", "name", "category", "query", "product_category"), "x")
SIZE = (720, 1280)

PARSERS = {
    "gui_action": (Action.parse, BadAction, ['{"action_type": "click", "x": 1, "y": 2}']),
    "mai_ui": (
        partial(read_reply, size=SIZE),
        BadAction,
        [f"<thinking>so</thinking><tool_call>{call}</tool_call>" for call in (TAP, DRAG, CALL)],
    ),
    "grounding": (
        partial(read_grounding, size=SIZE),
        BadAction,
        ['<grounding_think>so</grounding_think><answer>{"coordinate": [1, 2, 3, 4]}</answer>'],
    ),
    "uiautomator": (
        read_dump,
        DataError,
        [f"<?xml version='1.0'?><hierarchy>{NODE.format(NODE.format(''))}</hierarchy>"],
    ),
    "calls_in_a_reply": (
        parse_calls,
        (),
        [
            f"So.<tool_call>{CALL}</tool_call>",
            "<tool_call><function=add><parameter=a>1</parameter></function></tool_call>",
            f"<|python_tag|>{CALL}; {CALL}",
            '[TOOL_CALLS]add[ARGS]{"a": 1}',
        ],
    ),
    "calls_in_an_action": (read_calls, BadCall, ["add[1]", CALL, f"[{CALL}, {CALL}]"]),
    "calculator": (calculator, EnvHubError, ["1,000 * (2 + 3) ^ 2", "round(sqrt(2) / 3, 2) % 7"]),
    "time": (read_time, (), ["7:30 pm", "0730"]),
    "words": (split_words, (), ["it's 3.5 oz, a.k.a. 日本 👍🏽"]),
    "prices": (
        lambda text: parse_product(PRODUCT | {"pricing": text}, (), ()),
        ValueError,
        ["$3.50 - $1,009"],
    ),
    "react": (
        lambda text: read_chat({"messages": [{"role": "assistant", "content": text}]}, False),
        (),
        ["Thought: so\nAction: a\nObservation: b\nFinal Answer: c"],
    ),
    "template": (
        lambda text: check_template("it", text, ["guide"]),
        ConfigError,
        ["{{a}} {guide!s:>9}"],
    ),
    "url": (partial(parse_url, usual="a URL"), ConfigError, ["http://me:x@[::1]:80/v1?a=b"]),
    "settings": (
        lambda text: read_pairs("env_kwargs", [text]),
        ConfigError,
        ["a=[1, {b: 2024-01-31}]", "a=!!int 0x1", "a=!!bool yes"],
    ),
}
PIECES = st.text(max_size=3) | st.sampled_from(
    [*'{}[]()<>"\\,:.-!09\0\n\ud800', "null", "true", "NaN", "1e999", "9" * 5_000, "[" * 2_000]
)


@st.composite
def damaged(draw, samples):
    text = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(PIECES) + text[start + draw(st.integers(0, 4)) :]
    return text


@pytest.mark.parametrize("name", PARSERS)
def test_damaged_text_is_read_or_refused(name):
    parse, refusal, samples = PARSERS[name]
    assert all(parse(sample) is not None or name == "template" for sample in samples)

    @given(damaged(samples))
    def check(text):
        with contextlib.suppress(refusal):
            parse(text)

    check()


@given(st.times(), st.sampled_from(["%H:%M", "%H%M", "%I:%M %p", "%I.%M%p"]))
def test_a_time_is_read_in_each_form(time, form):
    assert read_time(time.strftime(form)) == time.strftime("%H:%M")


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_number_in_a_setting_is_a_number(number):
    assert read_pairs("env_kwargs", [f"a={number!r}"]) == {"a": number}


@given(st.dates())
def test_a_date_in_a_setting_stays_text(date):
    assert json.dumps(read_pairs("env_kwargs", [f"a={date}"])) == f'{{"a": "{date}"}}'


@given(st.lists(st.integers(-(10**6), 10**6) | st.text("abc XY", min_size=1), min_size=1))
def test_a_gaia_answer_is_right_whatever_its_case_and_spacing(items):
    expected = ",".join(map(str, items))
    assert is_right(expected.swapcase().replace(",", " ; "), expected)
    assert not is_right(f"{expected}7", expected)


@given(st.text("a<>\\[] _", max_size=12), st.text("bc <>", min_size=1))
def test_fixed_text_is_no_slot_and_an_argument_reads_back(fixed, argument):
    assert fill_slots(as_pattern(fixed), "?") == fixed
    schema = ActionSchema("say", "say[<text>]", "", {"text": ""})
    assert schema.arguments_of(schema.action(text=argument)) == {"text": argument}
