"""A task file with a database and a user, from `lightning fit` to `envhub eval`."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from envhub.agents import as_tokens
from envhub.cli import main
from envhub.integrations.exports import read_episodes
from tests.support import helpdesk
from tests.support.servers import serving
from tests.support.tiny import tiny_policy, tiny_tokenizer

AGENT = '''
from strands import Agent, tool

def make_agent(model, attempt):
    [count] = attempt.state["db"].execute("SELECT count(*) FROM orders").fetchone()
    return Agent(model, system_prompt=f"There are {count} orders.", tools=[wait])

@tool
def wait() -> str:
    """Wait."""
    return "Waited."
'''


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    shutil.copy(helpdesk.__file__, "desk.py")
    Path("desk_agent.py").write_text(AGENT)
    rows = [row | {"scenario": "Be brief.", "split": "train"} for row in helpdesk.ROWS]
    Path("tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    tiny_policy(max_position_embeddings=4096).save("tiny")
    workflow = {"factory": "desk_agent.make_agent", "max_turns": 4}
    data = {"tasks": "tasks.jsonl", "reward": "desk.reward", "groups": 1, "group_size": 4}
    model = {
        "policy": "tiny",
        "agent": {"constrain": True, "max_tokens": 4},
        "workflow": {
            "class_path": "envhub.integrations.strands.StrandsWorkflow",
            "init_args": workflow,
        },
    }
    settings = {
        "trainer": {"default_root_dir": "run", "max_steps": 1, "limit_val_batches": 0},
        "data": data | {"setup": "desk.setup", "teardown": "desk.teardown"},
        "model": {"class_path": "envhub.lightning_modules.RLModule", "init_args": model},
    }
    Path("run.yaml").write_text(yaml.safe_dump(settings))
    return ["fit", "--config=run.yaml", "--trainer.accelerator=cpu"]


def evaluated(*flags):
    assert main(["eval", "--model=run/model", "--split=all", "--output=eval.sqlite", *flags]) == 0
    return [*read_episodes(Path("eval.sqlite"))]


def test_the_users_messages_are_not_trained_on_and_the_model_keeps_its_task(config):
    assert main([*config, "--data.user=[It is mine. Thanks.]"]) == 0
    episodes = [e for e in read_episodes(Path("run/episodes.sqlite")) if e.termination == "done"]
    assert episodes
    for episode in episodes:
        [row] = as_tokens(episode)
        unsampled = [token for token, own in zip(row.ids, row.sampled, strict=True) if not own]
        assert "It is " in tiny_tokenizer().decode(unsampled)
        assert sum(row.sampled) == sum(len(turn.tokens.response_ids) for turn in episode.turns)
    turns = [turn for episode in evaluated() for turn in episode.turns]
    assert turns[0].chat.prompt[0].content == "There are 4 orders."
    assert any(turn.observation.startswith("It is ") for turn in turns)


def test_an_endpoint_as_the_user_must_be_named_again_and_gets_only_its_own_key(
    config, capsys, monkeypatch
):
    keys = []

    def respond(handler):
        keys.append(handler.headers["Authorization"])
        handler.send_chat("Bye. ###STOP###")

    monkeypatch.setenv("OPENAI_API_KEY", "not for this endpoint")
    monkeypatch.setenv("CUSTOMER_KEY", "secret")
    with serving(respond) as url:
        user = {"model": "customer", "endpoint": url, "api_key_env": "CUSTOMER_KEY"}
        assert main([*config, f"--data.user={json.dumps(user)}"]) == 0
        assert set(keys) == {"Bearer secret"}
        assert main(["eval", "--model=run/model"]) == 2
        assert "Give your own user" in capsys.readouterr().err
        assert main(["eval", "--model=run/model", "--user", "modle=customer"]) == 2
        assert "--user has no setting 'modle'. Did you mean 'model'?" in capsys.readouterr().err
        keys.clear()
        episodes = evaluated("--user", "model=customer", f"endpoint={url}")
    assert "Bye. ###STOP###" in {episode.last_observation for episode in episodes}
    assert not any("not for" in str(key) for key in keys)
