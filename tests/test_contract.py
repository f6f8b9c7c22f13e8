"""The contract over the whole hub."""

import hashlib
import subprocess
import sys

import gymnasium as gym
import pytest

import envhub
from envhub.registry import hub

IDS = [
    pytest.param(env.id, marks=[pytest.mark.sandbox] * (env.id[7:11] in ("Code", "GAIA")))
    for env in hub.HUB
]


@pytest.mark.parametrize("env_id", IDS)
def test_every_environment_keeps_the_contract(env_id):
    envhub.check_env(env_id, episodes=3 if env_id == "envhub/Code-v0" else 20)


@pytest.mark.parametrize("env_id", IDS)
def test_task_and_seed_fix_the_episode_in_another_process_without_torch(env_id, monkeypatch):
    code = (
        f"import sys, gymnasium as gym; env = gym.make('envhub:{env_id}', split='val')\n"
        "print(ascii([env.reset(seed=3), env.step(env.unwrapped.expert_action())]))\n"
        "import envhub.agents, envhub.cli.commands.eval; assert 'torch' not in sys.modules"
    )
    monkeypatch.setenv("PYTHONHASHSEED", "12345")
    printed = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    env = gym.make(env_id, split="val")
    assert printed.stdout.strip() == ascii(
        [env.reset(seed=3), env.step(env.unwrapped.expert_action())]
    )


@pytest.mark.parametrize(
    ("name", "digest"),
    [
        ("Math", "ba0722545cd7"),
        ("Research", "ffc861db9044"),
        ("Mobile", "e9c35c0fd1d0"),
        ("Negotiation", "b5e00abb24f3"),
    ]
    + [
        pytest.param(*case, marks=pytest.mark.sandbox)
        for case in (("Code", "d0b2036a0003"), ("GAIA", "50b90a5ed386"))
    ],
)
def test_generated_content_never_changes(name, digest):
    """Another content is another version of the id. The others are pinned beside their tests."""
    env_id = f"envhub/{name}-v0"
    own = {"game": env_id} if env_id in hub.GAMES else {}
    env = gym.make(hub.SEAT if own else env_id, split="test", render_mode=None, **own)
    starts = [
        env.reset(seed=seed)[1] | {"move": env.unwrapped.expert_action()} for seed in range(20)
    ]
    facts = [(start["task"], start["instruction"], start["move"]) for start in starts]
    assert hashlib.sha256(ascii(facts).encode()).hexdigest()[:12] == digest


@pytest.mark.parametrize(
    ("name", "kwargs", "source"),
    [
        ("Math", {"task_types": "per*"}, ", only per*"),
        ("Mobile", {"task_types": ["mail.*", "clock.*"]}, ", only clock.* and mail.*"),
        ("Mobile", {"start": "app"}, ", from in the app"),
        ("ALFWorld", {"task_types": "look_at_obj_in_light"}, ", only look_at_obj_in_light"),
        ("Research", {"metric": "f1"}, ", scored by F1"),
    ],
)
def test_the_source_names_what_changes_a_score(name, kwargs, source):
    plain, changed = (gym.make(f"envhub/{name}-v0", **own).reset()[1] for own in ({}, kwargs))
    assert changed["source"] == plain["source"] + source


@pytest.mark.parametrize("name", ["Math", "GAIA"])
def test_a_sandbox_without_python_is_refused(name):
    with pytest.raises(envhub.ConfigError, match="no effect without python"):
        gym.make(f"envhub/{name}-v0", python=False, sandbox={"timeout": 1})


def test_a_worker_that_offers_no_tools_does_not_load_pydantic():
    code = "import sys, envhub.agents; print('pydantic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_tool_call_becomes_an_action():
    search, _ = gym.make("envhub/WebShop-v0").unwrapped.tools
    assert search.json_schema()["parameters"]["required"] == ["query"]
    assert search.action(query=r"<query> \1") == r"search[<query> \1]"
    with pytest.raises(envhub.ConfigError, match="takes"):
        search.action(words="socks")
