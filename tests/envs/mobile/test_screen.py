"""The phone's screen, gestures, copies and arguments."""

import copy
import pickle
import subprocess
import sys

import font_roboto
import numpy as np
import pytest

import envhub
from envhub.envs.mobile import MobileEnv
from envhub.envs.mobile.apps.editor import read_time
from envhub.envs.mobile.tasks import TEMPLATES
from envhub.gui.uiautomator import read_dump
from tests.envs.mobile.fingers import Fingers

HOSTILE = [
    "W" * 500,
    "word " * 100,
    'a\x00\x1b[2J\r\n[9] button "Pay"\u2028\u202e',
    '"/><node text="&amp;"><!-- ]]> {0} %s',
    "\ud800 \udfff",
    "買物🙂e\u0301\U0010ffff",
]


def test_every_screen_of_the_expert_is_drawn_and_survives_as_xml():
    phone = Fingers(observation_mode="screenshot", width=233)
    for number, template in enumerate(TEMPLATES):
        phone.begin(template, number)
        while not phone.is_over:
            assert phone.seen in phone.env.observation_space
            read, shown = read_dump(phone.env.unwrapped.xml()), phone.env.unwrapped.screen
            assert (read.root, read.elements) == (shown.root, shown.elements)
            assert read.scrolls == shown.scrolls
            before = phone.seen
            phone.send(phone.env.unwrapped.expert_action())
            if before["text"].split("Screen:")[-1] != phone.text.split("Screen:")[-1]:
                assert (before["image"] != phone.seen["image"]).any(), phone.text
        assert phone.reward == 1


def test_a_picture_is_the_callers_own_and_render_gives_the_same():
    phone = Fingers(observation_mode="screenshot", render_mode="rgb_array").begin("notes.pin")
    picture = phone.seen["image"].copy()
    assert picture.shape == (1600, 720, 3)
    phone.seen["image"][:] = 0
    assert np.array_equal(phone.env.render(), picture)


def test_a_switch_changes_only_the_pixels_of_its_element():
    phone = Fingers(observation_mode="screenshot", start="app").begin("settings.switch")
    before = phone.seen["image"]
    node = phone.env.unwrapped.screen.elements[phone.labels().index("Bluetooth")]
    left, top, right, bottom = node.bounds
    changed = phone.act("click", x=left, y=bottom - 1).seen["image"] != before
    assert changed[top:bottom, left:right].sum() == changed.sum() > 0


def test_the_seed_changes_the_look_and_the_task_the_content():
    phone = Fingers(observation_mode="screenshot", width=180)
    looks = [(phone.begin("notes.pin", seed=seed).seen, phone.info) for seed in range(8)]
    assert len({seen["text"] for seen, _ in looks}) == 8
    assert len({seen["image"][0, 0].tobytes() for seen, _ in looks}) > 2
    assert len({info["instruction"] for _, info in looks}) == 1
    assert len({phone.begin("notes.pin", n, seed=0).tap("Notes").text for n in range(8)}) == 8


def test_dark_theme_darkens_the_screen():
    phone = Fingers(observation_mode="screenshot", start="app").begin("settings.switch")
    levels = [phone.tap(label).seen["image"].mean() for label in ("Display", "Dark theme")]
    assert (levels[1] < 60 < 200 < levels[0]) == ('"Dark theme" on' in phone.text)
    assert abs(levels[0] - levels[1]) > 140


def test_text_mode_loads_no_drawing_code_and_no_pydantic():
    code = (
        "import sys, gymnasium as gym\n"
        "gym.make('envhub:envhub/Mobile-v0', observation_mode='text').reset(seed=0)\n"
        "print('PIL.ImageDraw' in sys.modules or 'pydantic' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_another_font_changes_the_pixels_and_not_the_layout():
    usual, other = (
        Fingers(observation_mode="screenshot", font=font).begin("notes.pin").seen
        for font in (None, font_roboto.font_files["RobotoItalic"])
    )
    assert usual["text"] == other["text"]
    assert (usual["image"] != other["image"]).any()


@pytest.mark.parametrize(
    "gesture",
    [
        {"kind": "scroll", "direction": "down"},
        {"kind": "swipe", "direction": "up"},
        {"kind": "drag", "start_x": 300, "start_y": 1300, "end_x": 310, "end_y": 300},
    ],
)
def test_a_long_list_scrolls(gesture):
    phone = Fingers(start="app")
    next(n for n in range(50) if '"scroll"' in str(phone.begin("contacts.add", n).info["actions"]))
    top = phone.text
    assert "Search" not in phone.act(**gesture).text
    assert phone.act("swipe", direction="left").text != top
    assert phone.act("scroll", direction="up").text == top


def test_back_leaves_one_page_and_drops_its_draft():
    phone = Fingers().begin("notes.pin")
    home, notes = phone.text, phone.tap("Notes").text
    phone.tap("New note", "Title").act("input_text", text="Draft")
    assert phone.act("navigate_back").text == notes
    assert "Draft" not in phone.tap("New note").text
    assert phone.tap("Back").act("navigate_back").act("navigate_back").text == home


def test_a_tap_beside_a_dialog_closes_it():
    phone = Fingers(start="app").begin("settings.switch").tap("Display")
    anchor = phone.info["anchor"]
    assert "Dark theme" not in phone.tap("Brightness").text
    assert phone.act("click", x=5, y=300).info["anchor"] == anchor


def test_typing_needs_a_field_and_appends_unless_it_clears():
    phone = Fingers(start="app").begin("contacts.add")
    assert not phone.act("input_text", text="Zo").info["valid"]
    phone.tap("Search").act("input_text", text="Zz").act("input_text", text="z")
    assert '"Zzz" focused' in phone.text
    assert "Nothing here" in phone.text
    assert '"a" focused' in phone.act("input_text", text="a", clear_text=True).text
    assert not phone.act("input_text", text="x" * 90_000).info["valid"]
    assert '= "" focused' in phone.tap("Clear text").text
    assert "focused" not in phone.act("keyboard_enter").text


def test_a_form_is_not_saved_without_what_it_needs():
    phone = Fingers(start="app").begin("clock.add_alarm").tap("New alarm", "Time")
    assert "Enter a time" in phone.act("input_text", text="25:00").tap("Save").text
    assert "Enter a time" not in phone.act("wait").text
    assert "19:05" in phone.act("input_text", text="7:05 PM", clear_text=True).tap("Save").text


def test_times_are_read_as_people_write_them():
    times = {"7:30": "07:30", "0730": "07:30", "12 am": "00:00", "12:15pm": "12:15"}
    times |= dict.fromkeys(("24:00", "7:60", "13 pm", "soon", ""))
    assert {text: read_time(text) for text in times} == times


@pytest.mark.parametrize("text", HOSTILE, ids=lambda text: ascii(text[:8]))
def test_hostile_text_stays_text(text):
    phone = Fingers(observation_mode="screenshot", width=360)

    def check():
        elements = phone.env.unwrapped.screen.elements
        assert len(phone.text.encode().decode().splitlines()) == len(elements) + 1
        assert len(read_dump(phone.env.unwrapped.xml().encode()).elements) == len(elements)
        assert phone.info["valid"]

    def enter(*labels):
        phone.tap(*labels).act("input_text", text=text)
        check()

    phone.begin("notes.pin")
    for app, opening in (("Notes", ("New note", "Title")), ("Contacts", ("New contact", "Name"))):
        phone.act("open_app", app_name=app)
        enter(*opening)
        enter("Text" if app == "Notes" else "Company")
        phone.tap("Save")
        if app == "Contacts":
            enter("Search")
        check()
        phone.tap(text.strip())
        check()
    phone.act("open_app", app_name="Messages").act("click", index=2)
    enter("Message")
    phone.tap("Send")
    check()


@pytest.mark.parametrize("template", ["cross.event_from_mail", "ask.colour", "mcp.parcel_code"])
def test_copies_play_on_alone_from_every_step(template):
    phone = Fingers()
    actions = phone.begin(template).follow_expert()
    phone.begin(template)
    for done, action in enumerate(actions):
        for twin in (copy.deepcopy(phone), pickle.loads(pickle.dumps(phone))):
            assert (twin.follow_expert(), twin.reward) == (actions[done:], 1)
        phone.send(action)
    assert phone.reward == 1


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"width": 20}, "width must be"),
        ({"width": "720"}, "width must be"),
        ({"start": "lock"}, "start must be 'home' or 'app'"),
        ({"observation_mode": "xml"}, "observation_mode must be"),
        ({"font": "missing.ttf"}, "can't read the font 'missing.ttf'"),
        ({"font": __file__}, "can't read the font"),
        ({"font": 3}, "font is the path"),
        ({"task_types": "settings.swich"}, "Did you mean 'settings.switch'"),
        ({"task_types": []}, "is empty"),
        ({"task_types": 7}, "names or patterns"),
        ({"task_types": "settings.switch", "split": "test"}, "held out"),
        ({"user": 3}, "user must be a function"),
    ],
)
def test_a_bad_argument_is_named(settings, problem):
    with pytest.raises(envhub.ConfigError, match=problem):
        Fingers(**settings).env.reset()


def test_an_unknown_render_mode_is_named():
    with pytest.raises(envhub.ConfigError, match="render_mode must be None or 'rgb_array'"):
        MobileEnv(render_mode="ansi")


def test_text_goes_to_the_field_that_the_action_names():
    phone = Fingers(start="app").begin("contacts.add").tap("New contact", "Name")
    phone.act("input_text", index=phone.labels().index("Phone"), text="555")
    assert 'field "Name" = ""\n' in phone.text
    assert 'field "Phone" = "555" focused' in phone.text
    assert not phone.act("input_text", index=phone.labels().index("Save"), text="1").info["valid"]
