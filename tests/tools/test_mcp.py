import os
import sys
from pathlib import Path

import gymnasium as gym
import pytest

from envhub import ConfigError, Fault
from envhub.agents import Agent
from envhub.tools import MCPServer, register_task
from tests.support.scripts import Script, play

COMMAND = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]
register_task(
    "Capitals-v0",
    tasks=[{"question": "The capital of Peru?", "answer": "Lima"}],
    mcp_servers=[MCPServer(command=COMMAND, only=["capital"])],
)


def test_a_server_over_stdio_serves_a_tool_in_an_episode():
    script = Script("capital[Peru]", "answer[Lima]")
    episode = play("Capitals-v0", script, Agent(), isolation="process")
    assert (episode.turns[1].observation, episode.success) == ("Lima", True)
    guide = script.requests[0].messages[0].content
    assert "capital[<country>] - Name a country's capital." in guide
    assert "crash" not in guide


def test_errors_are_the_agents_and_a_lost_server_is_a_fault(monkeypatch):
    monkeypatch.setenv("PASSED", "yes")
    monkeypatch.setenv("KEPT", "no")
    server = {"command": COMMAND, "pass_env": ["PASSED"], "timeout": 2}
    with gym.make("envhub/Research-v0", mcp_servers=[server]) as env:
        env.reset(seed=0)
        assert [env.step(f"variable[{name}]")[0] for name in ("PASSED", "KEPT")] == ["yes", "unset"]
        said, *_, info = env.step("capital[Mars]")
        assert (said.startswith("Error: "), info["valid"]) == (True, True)
        said, *_, info = env.step("nap[long]")
        assert ("seconds: 'long' is not of type 'integer'" in said, info["valid"]) == (True, False)
        assert env.step("nap[60]")[0] == "Error: nap took over 2 s."
        assert env.step("capital[Peru]")[0] == "Lima"
        with pytest.raises(Fault, match="lost the MCP server"):
            env.step("crash[]")


def test_closing_the_environment_ends_the_server():
    with gym.make("Capitals-v0", mcp_servers=[{"command": COMMAND}]) as env:
        env.reset()
        pid = int(env.step("nap[0]")[0])
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


@pytest.mark.parametrize(
    ("server", "problem"),
    [
        ({"command": ["no-such-program"]}, "can't connect to the MCP server no-such-program"),
        ({"command": [sys.executable, "-c", "pass"]}, "can't connect"),
        ({"command": COMMAND, "pass_env": ["NO_SUCH_KEY"]}, "NO_SUCH_KEY, which is not set"),
        ({"comand": COMMAND}, "settings of MCPServer must be 'command', .* not 'comand'"),
        ({}, "either a command or a url"),
    ],
)
def test_a_server_that_can_not_start_is_named(server, problem):
    with pytest.raises(ConfigError, match=problem):
        gym.make("Capitals-v0", mcp_servers=[server])
