import copy
import random
import re

import gymnasium as gym
import pytest

import envhub
from envhub.contract import random_action
from envhub.envs.tau import TauEnv
from envhub.envs.tau.generated import airline_tasks, retail_tasks
from envhub.tools.calls import read_calls
from envhub.tools.conversations.speech import read_speech
from tests.support.tau import call, follow_expert

TYPES = [
    *(("retail", name) for name in retail_tasks.TASK_TYPES),
    *(("airline", name) for name in airline_tasks.TASK_TYPES),
]
every_type = pytest.mark.parametrize(("domain", "task_type"), TYPES)
both_domains = pytest.mark.parametrize("domain", ["retail", "airline"])


@pytest.fixture
def cancelling():
    """An episode in which the customer has told the id of the reservation to cancel."""
    env = TauEnv(domain="airline", task_types="cancel")
    env.reset(seed=0)
    told = env.step("Which reservation is it?")[0]
    return env, re.fullmatch(r"The reservation id is (\w{6})\.", told)[1]


def leaves(value):
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [leaf for part in parts for leaf in leaves(part)]
    return [value]


@every_type
def test_the_expert_wins_with_only_the_needed_tools_and_what_it_was_told(domain, task_type):
    env = TauEnv(domain=domain, task_types=task_type, all_tools=False)
    assert "transfer_to_human_agents" in [tool.name for tool in env.tools]
    for seed in range(8):
        seen, info = env.reset(seed=seed)
        seen += env.guide + str([tool.json_schema() for tool in env.tools])
        done = False
        while not done:
            action = env.expert_action()
            if read_speech(action) is None:
                texts = [x for x in leaves(read_calls(action)[0].arguments) if isinstance(x, str)]
                assert [text for text in texts if text not in seen] == []
            observation, reward, done, _, info = env.step(action)
            assert not observation.startswith("Error")
            seen += observation
        assert (reward, info["db_reward"], info["task_type"]) == (1, 1, task_type)


@every_type
def test_talk_alone_wins_nothing_and_the_customer_gives_up(domain, task_type):
    env = TauEnv(domain=domain, task_types=task_type)
    for seed in range(8):
        env.reset(seed=seed)
        steps = [env.step("It is done.") for _ in range(10)]
        assert any(terminated for _, _, terminated, _, _ in steps)
        assert not any(reward or info["db_reward"] for _, reward, _, _, info in steps)


@both_domains
def test_random_play_wins_nothing(domain):
    env = gym.make("envhub/Tau-v0", domain=domain)
    rng = random.Random(0)
    for seed in range(40):
        observation, info = env.reset(seed=seed)
        while info["actions"]:
            observation, *_, info = env.step(random_action(info["actions"], observation, rng))
        assert not info["success"]


@both_domains
def test_the_expert_wins_after_any_detour_unless_it_says_that_it_is_stuck(domain):
    env = TauEnv(domain=domain)
    rng = random.Random(0)
    wins = 0
    for seed in range(40):
        env.reset(seed=seed)
        *moves, _ = follow_expert(copy.deepcopy(env))[0]
        if any(env.step(move)[2] for move in rng.choices(moves, k=rng.randint(1, 5))):
            continue
        is_stuck = env.expert_is_stuck()
        assert follow_expert(env)[1]["success"] != is_stuck
        wins += not is_stuck
    assert wins > 25


@both_domains
def test_no_customer_is_in_two_splits(domain):
    customers = {}
    for split in ("train", "val", "test"):
        env = TauEnv(domain=domain, split=split)
        for task in env.tasks[:40]:
            env.reset(options={"task": task})
            assert customers.setdefault(next(iter(env.database.table("users"))), split) == split
    assert len(customers) == 120
    assert len(TauEnv(domain=domain).tasks) >= 8_000_000


def test_the_contract_holds_for_the_airline():
    envhub.check_env("envhub/Tau-v0", domain="airline", episodes=2)


def test_the_customer_tells_one_detail_at_a_time_and_only_when_spoken_to():
    env = TauEnv(task_types="cancel")
    opening, info = env.reset(seed=0)
    assert info["instruction"] == opening
    assert not re.search("@|#W", opening + str({**info, "actions": ""}))
    assert env.step(call("calculate", expression="1"))[0] == "1.0"
    assert env.step("Which ORDER?")[0].startswith("The order id is #W")
    assert env.step("I see.")[0].startswith("My email is ")


def test_the_reward_comes_when_the_customer_leaves(cancelling):
    env, reservation = cancelling
    _, reward, terminated, _, info = env.step(f"cancel_reservation[{reservation}]")
    assert (reward, terminated, info["score"], info["db_reward"]) == (0, False, 0, 0)
    observation, reward, terminated, _, info = env.step("Done.")
    assert "###STOP###" in observation
    assert (reward, terminated, info["success"], info["actions"]) == (1, True, True, ())
    assert env.step("Bye.")[1:3] == (0, True)


def test_the_customer_does_not_show_whether_a_change_was_right(cancelling):
    env, reservation = cancelling
    other = next(key for key in env.database.table("reservations") if key != reservation)
    wrong = copy.deepcopy(env)
    env.step(f"cancel_reservation[{reservation}]")
    wrong.step(f"cancel_reservation[{other}]")
    assert wrong.expert_is_stuck()
    farewell = env.step("Done.")[0]
    assert wrong.step("Done.")[:3] == (farewell, 0, True)


def test_an_extra_change_loses(cancelling):
    env, reservation = cancelling
    user = next(iter(env.database.table("users")))
    both = [
        call("cancel_reservation", reservation_id=reservation),
        call("send_certificate", user_id=user, amount=1),
    ]
    assert env.step(f"[{', '.join(both)}]")[0].endswith("with amount 1.")
    assert env.step("Done.")[1] == 0


def test_the_refund_must_be_told():
    env = TauEnv(domain="airline", task_types="refund")
    env.reset(seed=0)
    for _ in range(3):
        env.step(env.expert_action())
    info = env.step("It is cancelled.")[4]
    assert (info["db_reward"], info["score"]) == (1, 0)


def test_the_limit_on_errors_loses_although_the_database_is_right(cancelling):
    env, reservation = cancelling
    env.step(f"cancel_reservation[{reservation}]")
    steps = [env.step("get_user_details[nobody]") for _ in range(10)]
    assert [terminated for _, _, terminated, _, _ in steps] == [False] * 9 + [True]
    assert steps[-1][:2] == ("Error: User nobody not found", 0)


def test_the_limit_on_steps_loses_although_the_database_is_right():
    env = gym.make("envhub/Tau-v0", domain="airline", task_types="cancel", max_episode_steps=3)
    env.reset(seed=0)
    actions, info = follow_expert(env)
    assert actions[-1].startswith("cancel_reservation")
    assert info["score"] == 0


@pytest.mark.parametrize(
    "action", ["", " \n", "x" * 100_001, f"[{', '.join([call('calculate')] * 17)}]"], ids=len
)
def test_an_invalid_action_changes_nothing(action):
    env = TauEnv()
    _, before = env.reset(seed=0)
    after = env.step(action)[4]
    assert after == before | {"valid": False}


def test_the_anchor_ignores_wording_but_not_what_was_learned():
    env = TauEnv(task_types="cancel")
    anchors = []
    for text in ("Your email?", "Please give me an email address.", "Which order?"):
        env.reset(seed=0)
        anchors.append(env.step(text)[4]["anchor"])
    assert anchors[0] == anchors[1] != anchors[2]


def test_another_user_gets_the_scenario_of_a_generated_task():
    env = TauEnv(task_types="cancel", user=lambda messages: messages[0]["content"].split("#")[-1])
    opening, info = env.reset(seed=0)
    assert opening.endswith("</scenario>")
    assert info["source"] == "generated retail, only cancel, own user"
    assert not env.simulated


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"domain": "telecom"}, "domain must be 'retail' or 'airline'"),
        ({"task_types": "book"}, "none fits 'book'"),
        ({"max_errors": 0}, "max_errors must be greater"),
        ({"all_tools": "no"}, "all_tools must be"),
        ({"guide": 3}, "guide must be"),
        ({"user": 3}, "user must be"),
        ({"judge": len}, "generated tasks need no judge"),
        ({"data_dir": "."}, "need a model that plays the customer"),
        ({"data_dir": ".", "task_types": "cancel"}, "are for generated tasks"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(envhub.ConfigError, match=message):
        TauEnv(**settings)
