"""Comparing named players, each with settings of its own."""

import json
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from envhub.agents import EpisodeStore
from envhub.cli import main
from envhub.comparison import CompareSettings, compare
from envhub.comparison.players import settings_by_player
from envhub.errors import ConfigError
from envhub.integrations.strands import StrandsWorkflow
from envhub.io.yaml_text import load_sections
from tests.support.pages import MARKUP
from tests.support.runs import TINY
from tests.support.servers import refusing, serving
from tests.support.strands_parts import agent

LAKE = ("envhub/FrozenLake-v0", "--max-steps", 2, "--tasks", 3)
OWN_CODE = """
from openai import OpenAI
from strands import Agent

from envhub.tools import register_task

register_task("{env}", tasks=[{{"question": "Say 4.", "answer": "4"}}])


def careful(model):
    return Agent(model, system_prompt="Be careful.")


def hasty(model):
    return Agent(model)


def direct(url, task):
    messages = [{{"role": "system", "content": "Be careful."}}, {{"role": "user", "content": task}}]
    with OpenAI(base_url=url, api_key="none") as client:
        reply = client.chat.completions.create(model="m", messages=messages)
    return reply.choices[0].message.content
"""


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ONE_KEY", "hush-one")
    monkeypatch.setenv("TWO_KEY", "hush-two")
    monkeypatch.setenv("OPENAI_API_KEY", "hush-openai")


@pytest.fixture
def evaluate(capsys):
    """Returns the report, or with a `status` what was printed as the error."""

    def evaluate(players, *args, status=0):
        text = players if isinstance(players, str) else yaml.safe_dump(players, sort_keys=False)
        Path("players.yaml").write_text(text, encoding="utf-8")
        capsys.readouterr()
        ended = main(["eval", *map(str, args), "--players=players.yaml", "--report=out", "--json"])
        printed = capsys.readouterr()
        assert ended == status, printed.err
        return printed.err if status else json.loads(printed.out)

    return evaluate


@pytest.fixture
def endpoint():
    """Starts an endpoint, and returns its URL and a list of each request's key and body."""
    with ExitStack() as stack:

        def start(reply=lambda body: "left", key=None):
            def respond(handler):
                seen.append((handler.headers.get("Authorization"), handler.body))
                if key and seen[-1][0] != f"Bearer {key}":
                    handler.send(401, {"error": {"message": "wrong key"}})
                else:
                    handler.send_chat(reply(handler.body))

            seen = []
            return stack.enter_context(serving(respond)), seen

        yield start


def by_name(report, key):
    return {entry["name"]: entry[key] for entry in report["checkpoints"]}


def stored(path):
    with EpisodeStore(Path("out", path)) as store:
        return list(store.episodes())


def test_endpoints_and_a_script_play_the_same_episodes_and_each_key_stays_with_its_own(
    evaluate, endpoint
):
    (one, at_one), (two, at_two), (three, at_three) = endpoint(), endpoint(), endpoint()
    players = {
        "shared": None,
        "own key": {"endpoint": f"{two}/v1?sig=hush-url", "api_key_env": "TWO_KEY", "model": "b"},
        "no key": {"endpoint": three, "temperature": None, "concurrency": 1},
        "expert": {"player": "expert"},
    }
    shared = ["--endpoint", one, "--api-key-env", "ONE_KEY", "--model", "a", "--temperature", 0.5]
    report = evaluate(players, *LAKE, "--group-size", 2, *shared)
    assert [
        {(key, body["model"], body.get("temperature")) for key, body in seen}
        for seen in (at_one, at_two, at_three)
    ] == [{("Bearer hush-one", "a", 0.5)}, {("Bearer hush-two", "b", 0.5)}, {(None, "a", None)}]
    played = [{(e.task, e.seed) for e in stored(s)} for s in by_name(report, "store").values()]
    assert (len(played[0]), played) == (6, [played[0]] * 4)
    settings = by_name(report, "settings")
    assert settings["own key"] == {"--model": "b", "--endpoint": f"{two}/v1", "--temperature": 0.5}
    assert (settings["expert"], report["settings"]["--max-steps"]) == ({"--player": "expert"}, 2)
    assert not any(b"hush" in file.read_bytes() for file in Path("out").rglob("*.*"))
    assert "| --model of own key | b |" in Path("out/report.md").read_text()


def test_two_prompts_and_only_a_changed_player_plays_again(evaluate, endpoint):
    url, seen = endpoint()
    shared = [*LAKE, "--endpoint", url, "--model", "m", "--endpoint-version", 1]

    def prompts_sent(**players):
        seen.clear()
        evaluate({name: {"system_prompt": text} for name, text in players.items()}, *shared)
        firsts = (body["messages"][0] for _, body in seen)
        return {first["content"].partition("\n")[0] for first in firsts if first["role"] != "user"}

    assert prompts_sent(a="Be brief.", b="Be bold.") == {"Be brief.", "Be bold."}
    assert (prompts_sent(renamed="Be brief.", b="Be bold."), seen) == (set(), [])
    assert prompts_sent(a="Be brief.", b="Be calm.") == {"Be calm."}
    shared += ["--temperature", 0]
    assert prompts_sent(a="Be brief.", b="Be calm.") == {"Be brief.", "Be calm."}


def test_a_script_inherits_the_version_that_may_name_a_simulated_users_weights():
    players = {"a": {"player": "random"}}
    shared = CompareSettings(players=players, endpoint_version="1", report="out")
    assert settings_by_player(shared)["a"].endpoint_version == "1"


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=pytest.mark.thorough)])
def test_two_factories_and_a_function(evaluate, endpoint, monkeypatch, tmp_path, devices):
    module, name = f"own_players_{devices}", f"Four{devices}-v0"
    Path(f"{module}.py").write_text(OWN_CODE.format(env=name))
    monkeypatch.syspath_prepend(tmp_path)
    url, _ = endpoint(lambda body: "4" if "careful" in body["messages"][0]["content"] else "5")
    players = {
        "hasty": {"workflow": f"strands factory={module}:hasty"},
        "careful": {"workflow": f"strands factory={module}:careful"},
        "direct": {"workflow": f"endpoint function={module}:direct"},
    }
    env = f"{module}:{name}"
    report = evaluate(players, env, "--endpoint", url, "--model", "m", "--devices", devices)
    assert by_name(report, "success") == {"hasty": 0, "careful": 1, "direct": 1}
    assert [entry["better"] for entry in report["differences"]] == [1, 1, 0]

    def using(prompt):
        factory = partial(StrandsWorkflow, factory=lambda model: agent(model, system_prompt=prompt))
        return {"workflow": factory}

    players = {"hasty": using("Be quick."), "careful": using("Be careful.")}
    comparison = compare(env, players=players, endpoint=url, model="m", report="python")
    assert by_name(comparison.report, "success") == {"hasty": 0, "careful": 1}
    assert str(comparison).startswith("player ")
    del sys.modules[module]


def test_a_script_and_an_endpoint_play_a_trained_models_environment_but_not_its_agent(
    evaluate, endpoint
):
    small = ["--trainer.max_steps=1", "--trainer.limit_val_batches=0", "--data.groups=2"]
    assert main(["fit", "--config", str(TINY), *small, "--trainer.default_root_dir=run"]) == 0
    players = {
        "random": {"player": "random"},
        "hosted": {"endpoint": endpoint()[0], "model": "m"},
        "trained": {"model": "run/model"},
        "greedy": {"model": "run", "temperature": 0},
    }
    report = evaluate(players, "--tasks", 2, "--max-steps", 2)
    saved = by_name(report, "saved_settings")
    assert saved["random"] == saved["hosted"] == {"observation_mode": "local"}
    assert saved["trained"]["constrain"]
    first = [stored(store) for store in by_name(report, "store").values()]
    assert len({frozenset(e.turns[0].observation for e in own) for own in first}) == 1
    assert [own[0].turns[0].tokens.temperature for own in first[2:]] == [1, 0]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({"modle": "m"}, "no setting 'modle'. Did you mean"),
        ({"api_key": "hush"}, "no setting 'api_key'"),
        ({"seed": 1}, "`seed` is the same for all players"),
        ({"env_kwargs": {"size": 5}}, "`env_kwargs` is the same for all players"),
        ({"user": "script"}, "`user` is the same for all players"),
        ({"model": None}, "give it a `model`"),
        ({"player": "expert", "model": "m"}, "either `player` or `model`"),
        ({"player": "expert", "temperature": 0}, "`temperature` needs `model`"),
        ({"temperature": -1}, "temperature"),
        ({"system_prompt": "{nothing}"}, "nothing"),
        ({"constrain": True}, "`constrain` needs a local model"),
        ({"api_key_env": "UNSET_KEY"}, "$UNSET_KEY, which is not set"),
        ({"endpoint": "localhost"}, "an endpoint looks like"),
        ({"endpoint": None, "model": "./absent"}, "there is no checkpoint"),
        ({"workflow": "strands factory=absent:make"}, "absent"),
        ({"workflow": "strands", "player": "expert"}, "needs a model"),
        ({"workflow": "strands", "system_prompt": "Hi"}, "`system_prompt` has no effect"),
        ("expert", "its settings go under its name"),
    ],
)
def test_a_mistake_in_a_later_player_is_named_before_the_first_plays(
    evaluate, endpoint, second, cause
):
    url, seen = endpoint()
    error = evaluate({"a": None, "b": second}, *LAKE, "--endpoint", url, "--model", "m", status=2)
    assert error.startswith("error: player 'b': ")
    assert (cause in error, "hush" in error) == (True, False), error
    assert (seen, Path("out").exists()) == ([], False)


def test_a_wrong_key_or_address_is_found_before_the_first_plays(evaluate, endpoint):
    with refusing() as closed:
        for url in (endpoint(key="hush-two")[0], closed):
            later = {"endpoint": url, "model": "m", "api_key_env": "ONE_KEY"}
            error = evaluate({"a": {"player": "random"}, "b": later}, *LAKE, status=1)
            assert (error.startswith("error: player 'b': "), "hush" in error) == (True, False)
            assert not [*Path("out").rglob("episodes.sqlite")]


def test_mistakes_in_the_file_are_named(evaluate):
    for text, cause in [
        ("", "must have each player's name"),
        ("- player: expert", "must have each player's name"),
        ("'': {player: expert}", "without a name"),
        ("a: {player: expert}\na: {player: random}", "line 2 repeats 'a'"),
        ("a:\n  player: expert\n  player: random", "line 3 repeats 'player'"),
        ("a:\n\tplayer: expert", "line 2"),
        ("#" * 2**20 + "\n", "over the limit"),
    ]:
        assert cause in evaluate(text, *LAKE, status=2)
    assert "either --players or" in evaluate("a:", *LAKE, "--checkpoints", "x", status=2)
    with pytest.raises(ConfigError, match=r"absent\.yaml"):
        compare(LAKE[0], players=Path("absent.yaml"), report="out")


def test_names_and_values_stay_as_they_were_typed(evaluate, endpoint):
    url, seen = endpoint()
    names = ["no", "1.10", "1e-3", "../up", "a=b", MARKUP]
    text = "\ufeffno: &base\r\n  model: 1.10\r\n  system_prompt: No\r\n  trim_history: no\r\n"
    text += "".join(f"{name}:\r\n  <<: *base\r\n" for name in names[1:-1])
    text += f"{json.dumps(MARKUP)}: {{player: random}}"
    report = evaluate(text, *LAKE, "--endpoint", url)
    assert [*by_name(report, "store")] == names
    assert (seen[-1][1]["model"], seen[-1][1]["messages"][0]["content"]) == ("1.10", "No")
    assert by_name(report, "settings")["a=b"]["--trim-history"] is False
    assert MARKUP not in Path("out/report.html").read_text()
    assert {path.name for path in Path().iterdir()} <= {"out", "players.yaml", "cache"}


WORDS = st.text("019e._", min_size=1, max_size=5) | st.sampled_from(["yes", "No", "1:30", "1e-3"])


@given(st.dictionaries(WORDS, st.dictionaries(WORDS, WORDS, min_size=1, max_size=3), max_size=3))
def test_any_plain_word_is_read_as_itself(sections):
    text = "".join(
        f"{name}:\n" + "".join(f"  {key}: {value}\n" for key, value in section.items())
        for name, section in sections.items()
    )
    assert load_sections(text) == (sections or None)
