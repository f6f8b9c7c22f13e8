import json
import socket
import threading
from contextlib import ExitStack

import adbutils
import gymnasium as gym
import pytest

from envhub import ConfigError, DataError, Fault
from envhub.gui import Action
from envhub.tools import Attempt
from tests.envs.android.adb_server import Phone, serving_adb
from tests.support.servers import refusing

TASKS = [{"id": "count", "instruction": "How many alarms?", "answer": "3", "task_type": "ask"}]
HOSTILE = 'a\'b "c"  $(reboot) `reboot`; reboot & > x | 100%s %% 5% \\ * ~ #\n-d'


@pytest.fixture
def phones():
    return {"one": Phone(), "two": Phone()}


@pytest.fixture
def make(phones, cache):
    with ExitStack() as stack:
        port = stack.enter_context(serving_adb(phones))
        usual = {"split": "all", "serial": "one", "tasks": TASKS, "host": "127.0.0.1", "port": port}
        usual |= {"settle_seconds": 0, "wait_seconds": 0, "observation_mode": "text"}

        def start(**kwargs):
            env = stack.enter_context(gym.make("envhub/Android-v0", **usual | kwargs))
            env.first = env.reset()
            for phone in phones.values():
                phone.actions.clear()
            return env

        yield start


def act(env, kind, **fields):
    return env.step(str(Action(kind, **fields)))


def test_screenshots_elements_and_taps_are_scaled_alike(make, phones):
    env = make(width=360, observation_mode="screenshot")
    observation, info = env.first
    assert observation["text"] == 'Screen: Settings\n[0] button "Go" at 250,150'
    assert observation["image"].shape == (800, 360, 3)
    assert observation["image"][150, 250].tolist() == [255, 0, 0]
    assert (info["task"], info["source"], info["task_type"]) == ("count", "android", "ask")
    act(env, "click", x=250, y=150)
    assert phones["one"].actions == [Action("click", 751, 451)]


@pytest.mark.parametrize("mode", ["screenshot", "text"])
def test_a_turned_screen_stays_in_the_space_and_takes_taps(make, phones, mode):
    env = make(width=360, observation_mode=mode)
    phones["one"].rotation = 1
    assert act(env, "wait")[0] in env.observation_space
    assert not act(env, "click", x=100, y=700)[4]["valid"]
    act(env, "click", index=0)
    [tap] = phones["one"].actions
    assert (tap.x, tap.y) == pytest.approx((750, 450), abs=10)


def test_each_gesture_has_its_command(make, phones):
    env, tap = make(), "input tap 5 6"
    expected = [
        (Action("double_tap", 5, 6), [tap, tap]),
        (Action("long_press", 5, 6), ["input swipe 5 6 5 6 1000"]),
        (Action("scroll", direction="down"), ["input swipe 540 1200 540 768 400"]),
        (Action("swipe", 300, 100, direction="left"), ["input swipe 300 100 84 100 400"]),
        (Action("navigate_back"), ["input keyevent KEYCODE_BACK"]),
        (
            Action("input_text", 5, 6, text="a", clear_text=True),
            [tap, "input keycombination 113 29", "input keyevent 67", "input text a"],
        ),
    ]
    for action, commands in expected:
        phones["one"].commands.clear()
        env.step(str(action))
        assert [" ".join(c) for c in phones["one"].commands if c[0] == "input"] == commands


@pytest.mark.parametrize("has_keyboard", [False, True])
def test_text_arrives_as_it_is_and_runs_nothing(make, phones, has_keyboard):
    env, phone = make(), phones["one"]
    phone.has_keyboard, text = has_keyboard, HOSTILE + " 买🙂" * 300 * has_keyboard
    assert act(env, "input_text", text=text)[4]["valid"]
    assert phone.typed == text
    assert ["reboot"] not in phone.commands
    env.unwrapped._device.device.shell("input text $(reboot)")  # which the stand-in would notice
    assert ["reboot"] in phone.commands


def test_text_that_can_t_be_typed_is_refused_whole(make, phones, caplog):
    env = make()
    for text in ("a\0b", "a" * 3_000, "\ud800", "a café", "买"):
        assert not act(env, "input_text", text=text)[4]["valid"]
    assert caplog.text.count("install ADBKeyBoard") == 1
    assert phones["one"].actions == []


def test_only_known_and_installed_apps_open(make, phones):
    env = make(apps={"Options": "com.android.settings", "chrome": None})
    names = ("OPTIONS", "Maps", "Chrome", "a.b; reboot")
    valid = [act(env, "open_app", app_name=name)[4]["valid"] for name in names]
    assert valid == [True, False, False, False]
    assert sum(words[0] == "monkey" for words in phones["one"].commands) == 2


def test_dumps_are_retried_and_a_screenshot_has_a_second_way(make, phones):
    phones["one"].failing_dumps, phones["one"].warning = 4, b"[Warning] Multiple displays\n"
    env = make(observation_mode="screenshot", width=108)
    assert "Go" in env.first[0]["text"]
    phones["one"].failing_dumps = 10
    observation = act(env, "wait")[0]
    assert "Go" not in observation["text"]
    assert observation["image"][45, 75].tolist() == [255, 0, 0]
    env.close()
    with pytest.raises(Fault, match="uiautomator dump"):
        make()
    assert phones["one"].files == {}


def test_an_answer_is_judged_and_the_phone_is_then_free(make, tmp_path):
    (tmp_path / "tasks.csv").write_text("Goal;Answer\nHow many alarms?;3\n")
    env = make(tasks=tmp_path / "tasks.csv")
    with pytest.raises(Fault, match="stayed busy"):
        make()
    assert act(env, "answer", text="3.0")[1:3] == (1.0, True)
    assert act(make(), "answer", text="4")[1:3] == (0.0, True)
    assert not act(env, "wait")[4]["valid"]


def test_the_user_s_functions_see_the_device(make, phones):
    def booted(attempt: Attempt) -> str:
        """Whether it is up."""
        return attempt.state["device"].shell("getprop sys.boot_completed")

    env = make(
        tasks=["Look around"],
        setup=lambda attempt: attempt.state["device"].shell("am start"),
        reward=lambda attempt: int(booted(attempt)) * len(attempt.calls) / 2,
        user=lambda instruction, question: f"{instruction}: {question}",
        tools=[booted],
        max_episode_steps=3,
    )
    assert ["am", "start"] in phones["one"].commands
    assert json.loads(env.first[1]["functions"][0])["name"] == "booted"
    assert act(env, "ask_user", text="Where?")[0].startswith('The user says: "Look around: Where?"')
    assert act(env, "mcp", action_name="booted")[0].startswith('The tool returns: "1"')
    _, reward, _, truncated, info = act(env, "mcp", action_name="other")
    assert (reward, truncated, info["valid"], info["score"]) == (0.5, True, False, 0.5)


def test_a_lost_phone_is_a_fault_and_a_spare_takes_over(make, phones):
    env = make(spares="two", reward=lambda attempt: phones.pop("one") is None)
    with pytest.raises(Fault, match=r"lost the device one.*not found"):
        act(env, "finished")
    with pytest.raises(ConfigError, match="reset"):
        act(env, "wait")
    env.reset()
    assert phones["two"].actions == [Action("navigate_home")]


def test_an_answer_that_the_reward_cannot_read_scores_0(make):
    env, infos = make(reward=lambda attempt: int(attempt.answer) == 3), []
    for answer in ("no idea", "3", "no idea"):
        infos.append(act(env, "answer", text=answer)[4])
        env.reset()
    assert [info["score"] for info in infos] == [0, 1, 0]
    assert ["raised ValueError" in info.get("unreadable", "") for info in infos] == [1, 0, 1]
    assert ["traceback" in info for info in infos] == [1, 0, 0]  # until it has read some answer


def test_a_missing_adb_server_is_not_started(make, monkeypatch):
    monkeypatch.delattr(adbutils._adb, "adb_path")
    with refusing() as url, pytest.raises(Fault, match="run `adb start-server`"):
        make(port=int(url.rpartition(":")[2]))


@pytest.mark.parametrize("answer", [b"OK", b"KO: no such snapshot"])
def test_a_snapshot_is_loaded_through_the_emulator_s_console(
    make, phones, answer, monkeypatch, tmp_path
):
    monkeypatch.setenv("HOME", str(tmp_path))
    heard = []

    def console():
        with listening.accept()[0] as connection, connection.makefile("rb") as lines:
            connection.sendall(b"Android Console\r\nOK\r\nAuthenticated\r\nOK\r\n")
            heard.extend(iter(lines.readline, b"quit\n"))
            connection.sendall(answer + b"\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listening:
        serial = f"emulator-{listening.getsockname()[1]}"
        phones[serial] = Phone()
        threading.Thread(target=console, daemon=True).start()
        with ExitStack() as stack:
            if answer != b"OK":
                stack.enter_context(pytest.raises(ConfigError, match="no such snapshot"))
            make(serial=serial, snapshot="init_state")
    assert heard[-1] == b"avd snapshot load init_state\n"


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"apps": {"Mine": "a.b; reboot"}}, "Mine needs a package"),
        ({"snapshot": "clean"}, "only an emulator"),
        ({"snapshot": "a\nkill"}, "snapshot must be a name"),
        ({"serial": []}, "serial must be a string or a list"),
        ({"reward": "json:nothing"}, "reward: can't import"),
        ({"tasks": ["Open the clock"]}, r"tasks\[0\]: nothing can judge"),
        ({"port": 70_000}, "port must be less than or equal to 65535"),
        ({"timeout": 0}, "timeout must be greater than 0"),
        ({"width": 20}, "width must be greater than or equal to 64"),
        ({"elements": False}, "leave elements on"),
    ],
)
def test_wrong_arguments_are_named(make, kwargs, message):
    with pytest.raises((ConfigError, DataError), match=message):
        make(**kwargs)
