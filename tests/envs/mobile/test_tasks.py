"""Every template, its expert and its judge."""

import json
import random
import re

import gymnasium as gym
import pytest

import envhub
from envhub.contract import random_action
from envhub.envs.mobile.tasks import TEMPLATES
from envhub.gui.responses import parse_response
from tests.envs.mobile.fingers import FINISH, Fingers

SCREEN_ACTIONS = {"click", "scroll", "input_text", "navigate_back", "navigate_home"}


def test_there_are_enough_templates_of_every_kind():
    families = {name.split(".")[0] for name in TEMPLATES}
    assert len(TEMPLATES) >= 60
    assert {"question", "cross", "ask", "mcp"} < families
    assert {name.split(".")[0] for name, t in TEMPLATES.items() if t.is_held_out} == families
    assert {t.app for t in TEMPLATES.values()} == set(Fingers().env.unwrapped.apps)


@pytest.mark.parametrize("template", TEMPLATES)
def test_the_expert_wins_on_the_screen_and_stopping_at_once_fails(template):
    family, instructions = template.split(".")[0], set()
    needed = {"ask": {"ask_user"}, "mcp": {"mcp"}}.get(family, set())
    phones = [Fingers(start="home"), Fingers(start="app")]
    for number in range(24):
        phone = phones[number % 2]
        assert phone.begin(template, number).send(FINISH) == 0
        phone.begin(template, number)
        instructions.add(phone.info["instruction"])
        *kinds, last = (json.loads(action)["action_type"] for action in phone.follow_expert())
        assert (phone.reward, phone.info["task_type"]) == (1, template), phone.info["task"]
        assert set(kinds) - SCREEN_ACTIONS == needed
        assert last == "answer" or family != "question"
    assert len(instructions) > 1 or template in FIXED_WORDING


FIXED_WORDING = {
    "clock.silence_all", "question.cart_total", "cross.cart_from_note", "ask.alarm_time",
    "ask.which_note", "mcp.parcel_code",
}  # fmt: skip


@pytest.mark.parametrize("template", TEMPLATES)
def test_the_expert_recovers_from_random_actions_unless_they_sent_or_ordered_something(template):
    phone, rng = Fingers(start="app", max_episode_steps=300), random.Random(template)
    for number in range(5):
        phone.begin(template, number)
        for _ in range(25):
            listed = [a for a in phone.info["actions"] if "answer" not in a and a != FINISH]
            action = random_action(listed, "7:15 tea a@example.com", rng)
            hint = phone.env.unwrapped.expert_action()
            phone.send(hint if hint in listed and rng.random() < 0.3 else action)
        changed = phone.env.unwrapped._phone.data.changed.keys()
        phone.follow_expert()
        assert phone.reward == 1 or changed & {"texts", "sent", "orders"}, phone.info["task"]


@pytest.mark.parametrize("template", [t for t in TEMPLATES if not t.startswith("settings.")])
def test_a_side_effect_fails_the_task_until_it_is_undone(template):
    phone = Fingers()
    *work, ending = phone.begin(template).follow_expert()
    for flips, reward in ((1, 0), (2, 1)):
        phone.begin(template)
        for action in work:
            phone.send(action)
        phone.act("open_app", app_name="settings").tap(*["Bluetooth"] * flips)
        assert phone.send(ending) == reward


def test_a_second_message_fails_the_task_for_good():
    phone = Fingers()
    *work, _ = phone.begin("messages.reply").follow_expert()
    phone.begin("messages.reply")
    for action in work:
        phone.send(action)
    phone.act("input_text", text="Oops").tap("Send")
    assert (phone.follow_expert(), phone.reward) == ([FINISH], 0)


def test_what_is_deleted_and_entered_again_counts_as_kept():
    phone = Fingers().begin("settings.switch").tap("Notes")
    title = phone.labels()[-2].split(",")[0]
    phone.tap(title, "Delete", "Delete")
    assert title not in phone.text
    actions = phone.follow_expert()
    assert phone.reward == 1
    assert any(title in action for action in actions)


@pytest.mark.parametrize(
    ("template", "form", "reward"),
    [
        ("question.price", "${}.", 1),
        ("question.price", "{}1", 0),
        ("question.price", "{} or 200", 0),
        ("question.price", "${}.00", 1),
        ("question.price", "{}.50", 0),
        ("question.price", "{}.0", 1),
        ("question.door_code", "0{}", 0),
        ("question.door_code", "${}", 0),
        ("question.event_place", "0{}", 0),
        ("question.event_place", "{}.00", 0),
        ("question.price", "{}, 200", 0),
        ("question.event_place", ' "{}" ', 1),
        ("question.event_place", '"{}".', 1),
        ("question.event_place", "\u201c{}.\u201d", 1),
    ],
)
def test_an_answer_may_differ_only_in_form(template, form, reward):
    phone = Fingers()
    answer = json.loads(phone.begin(template).follow_expert()[-1])["text"]
    assert phone.begin(template).act("answer", text=form.format(answer.upper())).reward == reward


@pytest.mark.parametrize("template", [t for t in TEMPLATES if t.startswith(("question", "cross"))])
def test_the_expert_says_only_what_it_has_been_shown(template):
    phone = Fingers()
    for number in range(10):
        seen = phone.begin(template, number).info["instruction"]
        while not phone.is_over:
            seen += phone.text
            action = phone.env.unwrapped.expert_action()
            if template not in ("question.list_length", "cross.alarm_for_event"):  # worked out
                assert json.loads(action).get("text", "") in seen, phone.info["task"]
            phone.send(action)


def test_test_holds_templates_out():
    def templates(split):
        tasks = gym.make("envhub/Mobile-v0", split=split).unwrapped.tasks
        return {task.split("/")[1] for task in tasks[:200]}

    assert templates("train") == templates("val")
    assert templates("test") == TEMPLATES.keys() - templates("train")


def test_templates_are_chosen_by_name_or_pattern():
    tasks = Fingers(task_types=["settings.switch", "mcp.a*"]).env.unwrapped.tasks
    chosen = {"settings.switch", "mcp.alarm_for_train", "mcp.add_colleague"}
    assert {task.split("/")[1] for task in tasks[:50]} == chosen


def test_the_user_tells_what_the_instruction_leaves_open():
    scripted = Fingers().begin("ask.alarm_time").act("ask_user", text="When?")
    detail = parse_response(scripted.text).text
    assert detail.startswith("I leave at ")
    phone = Fingers(user=lambda instruction, question: f"{question} {instruction}")
    phone.begin("ask.alarm_time").act("ask_user", text="When?")
    assert parse_response(phone.text).text == f"When? {phone.info['instruction']} {detail}"
    assert not envhub.registry.is_simulated(phone.env)


def test_a_user_that_raises_is_a_fault():
    with pytest.raises(envhub.Fault, match="user raised ZeroDivisionError"):
        Fingers(user=lambda *_: 1 / 0).begin("ask.alarm_time").act("ask_user", text="When?")


@pytest.mark.parametrize(
    ("template", "name", "arguments", "problem"),
    [
        ("settings.switch", "weather_forecast", {"city": "Oslo"}, "no tools"),
        ("mcp.note_weather", "weather", {"city": "Oslo"}, "no tool 'weather'"),
        ("mcp.note_weather", "weather_forecast", {"city": 3}, "takes one text"),
        ("mcp.note_weather", "weather_forecast", None, "takes one text"),
    ],
)
def test_a_wrong_call_is_not_valid(template, name, arguments, problem):
    phone = Fingers().begin(template).act("mcp", action_name=name, action_json=arguments)
    assert not phone.info["valid"]
    assert problem in phone.text


def test_a_tool_knows_a_city_with_its_country_and_makes_nothing_up():
    phone = Fingers().begin("mcp.note_weather")

    def call(tool, **arguments):
        phone.act("mcp", action_name=tool, action_json=arguments)
        return json.loads(parse_response(phone.text).text)

    oslo = call("train_departure", city="Oslo")
    assert "time" in oslo
    assert call("train_departure", city="oslo, Norway") == oslo
    assert [*call("weather_forecast", city="")] == ["error"]
    assert [*call("directory_lookup", name="Ada")] == ["error"]
    assert [*call("parcel_status", tracking_number="123456")] == ["error"]


@pytest.mark.parametrize("times", [1, 2, 3])
def test_what_is_added_to_the_cart_again_adds_up(times):
    phone, wanted = Fingers(start="app"), "Add the (.*) to my cart: black, quantity 2"
    instructions = (phone.begin("shop.add_to_cart", n).info["instruction"] for n in range(200))
    name = next(filter(None, (re.match(wanted, text) for text in instructions)))[1]
    phone.tap("Search").act("input_text", text=name).tap(name, *["Add to cart"] * times)
    assert (phone.follow_expert() == [FINISH], phone.reward) == (times == 2, 1)


def test_the_cheapest_product_is_not_asked_for_as_the_cart_has_it():
    phone = Fingers(start="app")
    for number in range(100):
        phone.begin("shop.add_cheapest", number).follow_expert()
        assert phone.reward == 1, number


def test_an_alarm_that_the_instruction_gives_a_purpose_says_that_it_has_no_label():
    for template in ("ask.alarm_time", "cross.alarm_for_event", "mcp.alarm_for_train"):
        assert "with no label" in Fingers().begin(template).info["instruction"]


def test_an_episode_that_the_step_limit_ends_is_judged():
    phone = Fingers(start="app", max_episode_steps=1).begin("settings.switch")
    assert (len(phone.follow_expert()), phone.reward, phone.info["success"]) == (1, 1, True)
