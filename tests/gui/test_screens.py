import gymnasium as gym
import pytest
from hypothesis import given
from hypothesis import strategies as st

import envhub
from envhub import DataError
from envhub.gui.responses import Response, parse_response
from envhub.gui.screen import Screen, ViewNode
from envhub.gui.uiautomator import read_dump, write_dump
from tests.support import vision  # noqa: F401

BOX = (0, 0, 10, 10)


def test_a_row_takes_the_labels_in_it_and_what_is_hidden_is_left_out():
    switch = ViewNode(BOX, description="Wi-Fi", checked=True, clickable=True)
    row = ViewNode(
        BOX, clickable=True, children=(ViewNode(BOX, text="A"), switch, ViewNode(BOX, text="B"))
    )
    field = ViewNode(BOX, "android.widget.EditText", "x", "Name", focused=True)
    screen = Screen(
        "App", ViewNode(BOX, children=(row, ViewNode((0, 0, 0, 0), text="gone"), field))
    )
    assert screen.describe(centres=False).splitlines() == [
        "Screen: App",
        '[0] button "A, B"',
        '[1] switch "Wi-Fi" on',
        '[2] field "Name" = "x" focused',
    ]


@given(st.text(st.characters(exclude_categories=()), min_size=1))
def test_any_text_stays_text(text):
    screen = Screen("App", ViewNode(BOX, text=text))
    assert len(screen.describe(centres=True).splitlines()) == 2
    assert len(read_dump(write_dump(screen.root, "app")).elements) == 1
    assert parse_response(f"{Response('mcp', text)}\nScreen: App") == ("mcp", text)


@pytest.mark.parametrize(
    "xml",
    ["", "ERROR: null root node", "<hierarchy/>", '<hierarchy><node bounds="1"/></hierarchy>'],
)
def test_a_broken_dump_is_refused(xml):
    with pytest.raises(DataError, match="uiautomator dump"):
        read_dump(xml)


@pytest.mark.parametrize("mode", ["screenshot", "text"])
def test_a_gui_of_ones_own_keeps_the_contract(mode):
    assert envhub.check_env("Lamps-v0", observation_mode=mode) is None


def test_an_episode_that_meets_the_step_limit_is_judged():
    env = gym.make("Lamps-v0", max_episode_steps=3)
    env.reset(seed=0)
    steps = [env.step(env.unwrapped.expert_action())[1:] for _ in range(3)]
    assert [(r, cut, info["success"]) for r, _, cut, info in steps] == [
        *[(0, False, False)] * 2,
        (1, True, True),
    ]


@pytest.mark.parametrize(
    "fields", ['"index": 9', '"x": 1', '"x": 49, "y": 0', '"x": -1, "y": 0', '"x": NaN, "y": 0']
)
def test_a_tap_that_is_nowhere_costs_a_step(fields):
    env = gym.make("Lamps-v0")
    _, before = env.reset(seed=0)
    seen, *_, info = env.step(f'{{"action_type": "click", {fields}}}')
    assert (info["valid"], info["anchor"]) == (False, before["anchor"])
    assert seen["text"].startswith("That action is not valid")


@pytest.mark.parametrize("typed", ["\uffff", "\x01", "&#55357;", "&#x1;"])
def test_typed_text_that_xml_forbids_leaves_a_dump_readable(typed):
    xml = f'<hierarchy><node text="a{typed}&#233;" bounds="[0,0][9,9]"/></hierarchy>'
    assert read_dump(xml).root.text == "a?é"
