"""The client, against a scripted server that can fail in each of MobileWorld's ways."""

import base64
import json
import math
import sys
from contextlib import ExitStack
from urllib.parse import parse_qs, urlsplit

import gymnasium as gym
import pytest

from envhub import ConfigError, Fault
from envhub.gui import Action
from envhub.images import Image
from tests.envs.android.adb_server import Phone
from tests.support.servers import refusing, serving

TASKS = [{"name": f"Task{n}", "tags": [], "apps": ["Clock"]} for n in range(60)]
TASKS += [
    {"name": "Vague", "tags": ["agent-user-interaction"], "apps": []},
    {"name": "Route", "tags": ["agent-mcp"], "apps": ["Maps", "MCP-Amap"]},
]
PNG = base64.b64encode(Image.of(Phone().picture()).data).decode()
MCP_SERVER = """
from mcp.server import MCPServer
server = MCPServer("maps")
server.add_tool(lambda to: f"Go to {to}", name="amap_route")
server.add_tool(lambda: "none", name="stock_price")
server.run()
"""


class Scripted:
    def __init__(self):
        self.heard, self.failures, self.queries = [], {}, {}

    def __call__(self, handler):
        route, body = urlsplit(handler.path).path, getattr(handler, "body", None)
        if handler.command == "GET" and (size := int(handler.headers.get("Content-Length", 0))):
            body = json.loads(handler.rfile.read(size))
        self.heard.append((handler.command, route, body))
        self.queries[route] = parse_qs(urlsplit(handler.path).query)
        answers = {
            "/init": {"viewport_size": [1080, 2400]},
            "/health": {"ok": True},
            "/task/list": TASKS,
            "/task/goal": "Do it",
            "/screenshot": {"b64_png": PNG},
            "/xml": {"content": Phone().xml()},
            "/step": {"result": "Tomorrow"},
            "/task/eval": {"score": 1.0},
        }
        if failure := self.failures.get(route, (200, answers.get(route, "OK"))):
            handler.send(*failure)

    def bodies(self, route):
        return [body for _, heard, body in self.heard if heard == route]


@pytest.fixture
def server():
    return Scripted()


@pytest.fixture
def make(server, cache):
    with ExitStack() as stack:
        usual = {"split": "all", "servers": stack.enter_context(serving(server))}
        usual |= {"settle_seconds": 0, "wait_seconds": 0, "observation_mode": "text"}
        yield lambda **own: stack.enter_context(gym.make("envhub/MobileWorld-v0", **usual | own))


def act(env, kind, **fields):
    return env.step(str(Action(kind, **fields)))


def test_an_episode_makes_mobileworld_s_requests(make, server):
    env = make(width=360, observation_mode="screenshot")
    observation, info = env.reset(options={"task": "Task1"})
    assert observation["image"][150, 250].tolist() == [255, 0, 0]
    assert (info["instruction"], info["source"]) == ("Do it", "mobileworld")
    act(env, "click", index=0)
    assert not any(act(env, kind, text="")[4]["valid"] for kind in ("input_text", "click"))
    assert not act(env, "ask_user", text="When?")[4]["valid"]
    assert not act(env, "status", goal_status="complete")[2]
    assert act(env, "finished")[1:3] == (1.0, True)
    assert [body["action"] for body in server.bodies("/step")] == [
        {"action_type": "click", "x": 751, "y": 451},
        {"action_type": "status", "goal_status": "complete"},
    ]
    task = {"task_name": "Task1", "req_device": "emulator-5554"}
    assert server.heard[-2:] == [("GET", "/task/eval", task), ("POST", "/task/tear_down", task)]


def test_text_for_an_element_is_sent_after_a_click_on_it(make, server):
    env = make()
    env.reset()
    act(env, "input_text", index=0, text="Hi")
    assert [body["action"] for body in server.bodies("/step")] == [
        {"action_type": "click", "x": 750, "y": 450},
        {"action_type": "input_text", "text": "Hi"},
    ]


def test_a_sideways_scroll_is_sent_as_the_swipe_that_it_stands_for(make, server):
    env = make()
    env.reset()
    for direction in ("left", "right", "down"):
        act(env, "scroll", direction=direction)
    assert [body["action"] for body in server.bodies("/step")] == [
        {"action_type": "swipe", "direction": "left"},
        {"action_type": "swipe", "direction": "right"},
        {"action_type": "scroll", "direction": "down"},
    ]


def test_screenshots_share_one_file_on_the_server_and_dumps_do_not(make, server):
    make(observation_mode="screenshot").reset()
    assert server.queries["/screenshot"]["prefix"] == ["envhub"]
    assert "prefix" not in server.queries["/xml"]


def test_an_action_that_would_choke_the_server_is_not_sent(make, server):
    env = make()
    env.reset()
    actions = [Action(kind, text=t) for kind in ("input_text", "answer") for t in ("", "a\0")]
    actions += [Action("input_text", index=0, text=text) for text in ("", "a" * 20_000)]
    actions += [Action("open_app", app_name="\ud800"), Action("wait", action_json={"a": math.nan})]
    actions += [Action("drag", index=0, start_x=0, start_y=0, end_x=0, end_y=9_999)]
    assert not any(env.step(str(action))[4]["valid"] for action in actions)
    assert server.bodies("/step") == []


def test_text_that_a_healthy_server_fails_on_is_an_invalid_action(make, server):
    env = make()
    env.reset()
    server.failures["/step"] = 500, {"detail": "Failed to execute action"}
    assert not act(env, "input_text", text=" ")[4]["valid"]
    server.failures["/health"] = 503, {"ok": False}
    with pytest.raises(Fault, match="/health"):
        act(env, "input_text", text=" ")


def test_a_token_is_sent_only_if_it_is_named_and_is_never_quoted(make, server, monkeypatch):
    monkeypatch.setenv("ENVHUB_TOKEN", "a-token-for-this-test")
    server.failures["/init"] = 401, {"detail": "refused"}
    with pytest.raises(ConfigError, match="no token was sent"):
        make()
    server.failures["/init"] = 401, {"detail": "refused a-token-for-this-test"}
    with pytest.raises(ConfigError, match=r"refused \*\*\*$"):
        make(token_env="ENVHUB_TOKEN")


def test_splits_are_disjoint_and_listing_takes_no_server(make):
    make().reset()
    train, val, test, every = (
        make(split=s).unwrapped.tasks for s in ("train", "val", "test", "all")
    )
    assert all((train, val, test))
    assert sorted(train + val + test) == [*every]
    assert {*make(user_tasks=True).unwrapped.tasks} - {*every} == {"Vague"}
    assert "Route" not in every


def test_the_step_limit_is_judged_and_an_abandoned_task_is_torn_down(make, server):
    env = make(max_episode_steps=1)
    env.reset()
    assert act(env, "wait")[1:4] == (1.0, False, True)
    env.reset()
    env.unwrapped.release()
    make().reset()
    assert [len(server.bodies(f"/task/{route}")) for route in ("eval", "tear_down")] == [1, 2]


def test_the_client_calls_the_task_s_tools_itself(make, server):
    with pytest.raises(ConfigError, match="give mcp_servers"):
        make(mcp_tasks=True)
    env = make(mcp_tasks=True, mcp_servers=[{"command": [sys.executable, "-c", MCP_SERVER]}])
    info = env.reset(options={"task": "Route"})[1]
    assert [json.loads(f)["name"] for f in info["functions"]] == ["amap_route"]
    said = act(env, "mcp", action_name="amap_route", action_json={"to": "Oslo"})[0]
    assert said.startswith('The tool returns: "Go to Oslo"')
    assert not act(env, "mcp", action_name="stock_price")[4]["valid"]
    assert server.bodies("/step") == []


@pytest.mark.parametrize(
    ("route", "failure", "is_set_aside"),
    [
        ("/step", None, True),  # the connection drops
        ("/step", (500, {"detail": "Device is not healthy"}), True),
        ("/step", (500, {"detail": "Something else"}), False),
        ("/task/eval", (500, {"detail": "The checker broke"}), False),
        ("/task/eval", (200, {"reason": "no score"}), False),
    ],
)
def test_a_failure_is_a_fault_and_no_step_is_resent(make, server, route, failure, is_set_aside):
    with serving(spare := Scripted()) as url, make(spares=url) as env:
        env.reset()
        server.failures[route] = failure
        with pytest.raises(Fault):
            act(env, "answer", text="3")
        assert len(server.bodies("/step")) == 1
        env.reset()
        assert len(spare.bodies("/task/init")) == is_set_aside


@pytest.mark.parametrize("status", [200, 503])
def test_a_reset_passes_over_dead_and_unhealthy_servers(make, server, status):
    with refusing() as dead, serving(sick := Scripted()) as url, serving(server) as spare:
        sick.failures["/health"] = status, {"ok": False}
        with make(servers=[dead, url], spares=spare) as env:
            env.reset()
        assert (len(sick.bodies("/task/init")), len(server.bodies("/task/init"))) == (0, 1)


def test_a_score_outlives_a_failed_tear_down(make, server):
    server.failures["/task/tear_down"] = None
    env = make()
    env.reset()
    assert act(env, "finished")[1] == 1.0


def test_a_wrong_address_is_named(make):
    with pytest.raises(ConfigError, match="looks like http"):
        make(servers="localhost:6800")
    with refusing() as url, pytest.raises(Fault, match=f"no answer from {url}"):
        make(servers=url)
