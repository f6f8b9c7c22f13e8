"""MobileWorld's client against the simulated phone, served over that API."""

import json
import subprocess
import sys
import zlib

import gymnasium as gym
import httpx
import numpy as np
import pytest

from envhub import ConfigError
from envhub.integrations.server.limits import Limits
from envhub.integrations.server.phone import phone_app
from tests.support.serving import as_command, in_thread

TOKEN = "a-token-for-this-test"
TASK = {"task_name": "val/notes.write/0", "req_device": "emulator-5554"}


@pytest.fixture(scope="module")
def url():
    with in_thread(phone_app({"width": 360}, Limits())) as found:
        yield found


@pytest.fixture
def http(url):
    with httpx.Client(base_url=url, trust_env=False) as made:
        yield made


def client(url, **settings):
    settings |= {"user_tasks": True, "mcp_tasks": True, "settle_seconds": 0}
    return gym.make("envhub/MobileWorld-v0", split="all", servers=url, **settings)


@pytest.mark.parametrize(
    ("task", "kind"),
    [
        ("val/calendar.add_with_reminder/1", "gui-only"),
        ("test/question.company/2", "gui-only"),
        ("train/ask.recipient/3", "agent-user-interaction"),
        ("val/mcp.add_colleague/4", "agent-mcp"),
    ],
)
def test_the_client_finishes_a_task_and_sees_what_the_phone_shows(url, task, kind):
    local = gym.make("envhub/Mobile-v0", split="all", width=360)
    expected, facts = local.reset(seed=zlib.crc32(task.encode()), options={"task": task})
    with client(url) as env:
        seen, info = env.reset(options={"task": task})
        assert (info["task_type"], info["source"]) == (kind, "generated")
        assert [info[key] for key in ("instruction", "functions")] == [
            facts[key] for key in ("instruction", "functions")
        ]
        is_over = False
        while not is_over:
            assert np.array_equal(seen["image"], expected["image"])
            assert seen["text"].replace("org.envhub.launcher", "Home") == expected["text"]
            action = local.unwrapped.expert_action()
            expected = local.step(action)[0]
            seen, reward, is_over, _, info = env.step(action)
        assert (reward, info["success"]) == (1, True)
        env.reset(options={"task": task})
        assert env.step('{"action_type": "finished"}')[1] == 0


def test_apps_open_by_name(url):
    with client(url) as env:
        env.reset(options={"task": TASK["task_name"]})
        seen, *_, info = env.step('{"action_type": "open_app", "app_name": "shop"}')
        assert (seen["text"].splitlines()[0], info["valid"]) == ("Screen: Shop", True)
        assert not env.step('{"action_type": "open_app", "app_name": "Maps"}')[4]["valid"]


def test_asking_for_a_goal_or_a_score_leaves_the_episode_alone(http):
    http.post("/task/init", json=TASK)
    assert http.request("GET", "/task/eval", json=TASK).json()["score"] == 0
    http.post("/step", json={"action": {"action_type": "open_app", "app_name": "Notes"}})
    assert http.get("/task/goal?task_name=val/settings.switch/0").json().startswith("Turn o")
    assert http.get("/state").json()["current_app"] == "org.envhub.notes"
    http.post("/task/tear_down", json=TASK)
    assert http.request("GET", "/task/eval", json=TASK).status_code == 409


@pytest.mark.parametrize(
    ("method", "route", "body", "status"),
    [
        ("POST", "/step", {"action": {"action_type": "error_env"}}, 422),
        ("POST", "/step", {"action": "\ud800"}, 422),
        ("POST", "/step", {}, 422),
        ("POST", "/step", {"action": {"action_type": "click"}}, 500),
        ("POST", "/step", {"action": {"action_type": "finished"}}, 500),
        ("POST", "/task/init", {"task_name": "val/no.such/0"}, 404),
        ("GET", "/task/eval", None, 422),
        ("POST", "/task/eval", TASK, 405),
    ],
)
def test_a_bad_request_gets_mobileworlds_status(http, method, route, body, status):
    headers = {"Content-Type": "application/json"}
    response = http.request(method, route, content=json.dumps(body), headers=headers)
    assert response.status_code == status
    assert isinstance(response.json()["detail"], str)


@pytest.mark.parametrize("params", [{}, {"name": 3}, {"name": "parcel_status", "arguments": [1]}])
def test_a_bad_tool_call_is_the_tools_error(http, params):
    http.post("/task/init", json={"task_name": "val/mcp.parcel_code/0"})
    reply = http.post("/mcp", json={"id": 1, "method": "tools/call", "params": params})
    assert reply.json()["result"]["isError"]


def test_without_a_token_other_origins_are_refused(http):
    assert http.get("/state", headers={"Origin": "http://example.com"}).status_code == 403
    assert "/task/eval" in http.get("/openapi.json").json()["paths"]


def test_the_command_takes_settings_and_asks_for_its_token():
    with as_command("--phone", "--set", "task_types=clock.*", ENVHUB_TOKEN=TOKEN) as url:
        with pytest.raises(ConfigError, match="401"):
            client(url)
        with client(url, token=TOKEN) as env:
            assert {task.split("/")[1][:6] for task in env.unwrapped.tasks} == {"clock."}


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["envhub/Sokoban-v0"], "serves only the phone"),
        (["--set", "observation_mode=text"], "takes no observation_mode"),
    ],
)
def test_the_command_refuses_what_is_not_for_the_phone(flags, problem):
    command = [sys.executable, "-m", "envhub", "serve", "--phone", "--port", "0", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode
    assert problem in done.stderr
