"""A model carries how it is to be played, through evaluation, collection and further training."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from lightning import Trainer

from envhub.agents import Agent, EpisodeStore, Window
from envhub.agents.prompting.play_settings import PlaySettings
from envhub.cli import main
from envhub.integrations.exports import read_episodes
from envhub.integrations.transformers import RandomModel
from envhub.lightning_modules import RLModule, TaskDataModule
from tests.support.runs import ROOT, TINY

LAKE = "envhub/FrozenLake-v0"
SMALL = ["--trainer.max_steps=1", "--trainer.limit_val_batches=0", "--trainer.accelerator=cpu"]
TRAINED = {"system_prompt": "", "turn_prompt": "{observation}", "history": 0, "constrain": True}


def saved(model):
    return json.loads(Path(model, "envhub.json").read_text())


def edit(model, **changes):
    Path(model, "envhub.json").write_text(json.dumps(saved(model) | changes))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "lake"
    where = [f"--trainer.default_root_dir={folder}", "--data.groups=2", "--model.val_temperature=0"]
    assert main(["fit", f"--config={TINY}", *SMALL, *where]) == 0
    return folder


@pytest.fixture
def model(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return str(shutil.copytree(trained / "model", tmp_path / "model"))


@pytest.fixture
def play(tmp_path, capsys):
    """Returns the first turn that a command played, or with a `status` its error."""

    def play(verb, *args, status=0):
        store = tmp_path / f"{len([*tmp_path.glob('*.sqlite')])}.sqlite"
        capsys.readouterr()
        ended = main([verb, *map(str, args), "--tasks=2", f"--output={store}"])
        assert ended == status, capsys.readouterr().err
        return capsys.readouterr().err if status else next(read_episodes(store)).turns[0]

    return play


def is_as_trained(turn):
    is_local = turn.observation.startswith("up: ")
    return is_local and [m.content for m in turn.chat.prompt] == [turn.observation] and turn.valid


def test_evaluation_and_collection_start_from_them_and_a_flag_overrides_one(model, play):
    assert TRAINED.items() <= saved(model)["agent"].items()
    scored, collected = (play(verb, "--model", model) for verb in ("eval", "rollout"))
    assert (is_as_trained(scored), is_as_trained(collected)) == (True, True)
    assert (scored.tokens.temperature, collected.tokens.temperature) == (0, 1)
    flags = ["--no-constrain", "--temperature=0.5", "--max-tokens=2", "--memory", "full"]
    other = play("eval", LAKE, "--model", model, *flags)
    assert (other.tokens.constraint, other.tokens.temperature) == (None, 0.5)
    assert [message.content for message in other.chat.prompt] == [other.observation]
    whole_map = play("eval", LAKE, "--model", model, "--saved-settings=agent")
    assert not whole_map.observation.startswith("up: ")
    plain = play("eval", LAKE, "--model", model, "--saved-settings=none", "--max-tokens=1")
    assert len(plain.chat.prompt) == 2


def test_checkpoints_and_exports_have_them_and_a_base_model_borrows_them(trained, model, play):
    Path(model, "envhub.json").unlink()
    both = [f"base={model}", f"last={trained}/checkpoints/last.ckpt"]
    assert is_as_trained(play("eval", "--checkpoints", *both, "--report=report"))
    entries = json.loads(Path("report/report.json").read_text())["checkpoints"]
    assert [entry["saved_settings"]["observation_mode"] for entry in entries] == ["local"] * 2
    assert main(["export-model", str(trained), "--output=exported"]) == 0
    assert saved("exported") == saved(trained / "model")


def test_a_run_of_format_1_gives_those_of_its_config(tmp_path, play):
    run = shutil.copytree(ROOT / "tests/stored/v1/run", tmp_path / "run")
    assert is_as_trained(play("eval", "--checkpoints", run, "--report", tmp_path / "report"))


def test_sft_takes_those_of_its_episodes_and_rl_those_of_its_policy(model, play):
    flags = ["--system-prompt=", "--turn-prompt=- {observation}", "--set=observation_mode=local"]
    play("rollout", LAKE, "--player=expert", "--max-steps=7", *flags)
    assert main(["dataset", "build", "--input=0.sqlite", "--output=d.jsonl", "--history=1"]) == 0
    sft = [f"--config={ROOT}/configs/sft.yaml", "--data.path=d.jsonl", f"--model.policy={model}"]
    assert main(["fit", *sft, *SMALL, "--model.agent.constrain=true"]) == 0
    agent = {"system_prompt": "", "turn_prompt": "- {observation}", "history": 1, "constrain": True}
    assert saved("runs/sft/model")["agent"] == agent

    rl = ["--model=envhub.lightning_modules.RLModule", "--model.policy=runs/sft/model"]
    own = ["--model.agent.history=null", "--data.env_kwargs={max_episode_steps: 2}"]
    assert main(["fit", *rl, *SMALL, *own, "--data.groups=1", "--data.group_size=2"]) == 0
    settings = saved("runs/default/model")
    assert settings["agent"] == {k: v for k, v in agent.items() if k != "history"}
    kwargs = {"observation_mode": "local", "max_episode_steps": 2}
    assert settings["envs"] == [{"env": LAKE, "env_kwargs": kwargs}]
    turn = next(read_episodes("runs/default")).turns[0]
    assert [message.content for message in turn.chat.prompt] == [f"- {turn.observation}"]
    config = yaml.safe_load(Path("runs/default/config.yaml").read_text())
    assert config["data"]["init_args"]["env_kwargs"] == kwargs


def test_a_module_that_is_made_in_python_saves_and_inherits_them(tmp_path):
    agent = Agent(constrain=True, memory=Window(2))
    module = RLModule(RandomModel(words="up down left right", layers=1, width=8), agent=agent)
    data = TaskDataModule(LAKE, {"max_episode_steps": 1}, groups=1, group_size=2)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    Trainer(max_steps=1, limit_val_batches=0, accelerator="cpu", **quiet).fit(module, data)
    module.policy.save(tmp_path / "model")
    assert RLModule(str(tmp_path / "model")).agent == agent
    assert RLModule(str(tmp_path / "model"), agent=Agent()).agent == Agent()


def test_a_file_with_no_split_is_played_whole_unless_the_model_trained_on_it(model, capsys):
    rows = "".join(json.dumps({"question": f"{n}?", "answer": "up"}) + "\n" for n in range(40))
    Path("rows.jsonl").write_text(rows)
    Path("copy.jsonl").write_text(rows.replace("up", "down", 1))
    Path("other.jsonl").write_text(rows.replace("?", "!"))
    own = ["--data.env=null", "--data.env_kwargs={max_episode_steps: 1}", "--data.tasks=rows.jsonl"]
    plain = ["--model.agent.max_tokens=1", "--model.agent.constrain=false", "--data.groups=1"]
    assert main(["fit", f"--config={TINY}", *SMALL, *own, *plain]) == 0

    def count(*flags):
        capsys.readouterr()
        assert main(["eval", *flags, "--tasks=all", "--json"]) == 0
        return json.loads(capsys.readouterr().out)["episodes"]

    learnt = "--model=runs/tiny_grpo/model"
    assert 0 < count(learnt) == count(learnt, "--set=tasks=copy.jsonl") < 10
    assert count(learnt, "--set=tasks=other.jsonl") == count("Tasks-v0", "--player=expert") == 40
    assert count("Tasks-v0", "--player=expert", "--split=test") == count(learnt)


def part(path, /, **arguments):
    return {"class_path": path, "init_args": arguments}


def lake(**kwargs):
    return {"envs": [{"env": LAKE, "env_kwargs": kwargs}]}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"agent": {"memory": part("envhub.agents.EpisodeStore")}}, "may not create"),
        ({"agent": {"memory": part("this.Memory")}}, "of your own"),
        ({"agent": {"system_prompt": "${oc.env:PATH}"}}, "read the variable PATH"),
        ({"agent": {"memory": part("model.tricks.Memory")}}, "came with the model"),
        ({"agent": {"memory": part("envhub.agents.FileMemory", path="new")}}, "no memory at new"),
        ({"agent": {"reply_format": {"unsaved": "Mine"}}}, "Mine could not be saved"),
        ({"workflow": part("envhub.agents.FunctionWorkflow", function="os:getcwd")}, "of your own"),
        ({"workflow": part("envhub.agents.MultiAgent", opponent={"base_url": "x"})}, "an address"),
        (lake(mcp_servers=[{"command": "true"}]), "start a program"),
        (lake(user="envhub.cli:os.getcwd"), "of your own"),
        (lake(teardown="os:getcwd"), "of your own"),
        (lake(judge="os:getcwd"), "of your own"),
        (lake(user=part("envhub.integrations.users.ModelUser", endpoint="x")), "an address"),
        ({"envs": lake(size=5)["envs"] + lake(size=6)["envs"]}, "several values of size"),
    ],
)
def test_a_setting_that_is_unsafe_or_unclear_is_refused_by_name(model, play, changes, cause):
    edit(model, **changes)
    assert cause in play("eval", LAKE, "--model=model", status=2)


def test_of_several_trainings_the_default_and_the_highest_limit_hold():
    entries = lake(size=5, slip=0.1, max_episode_steps=9), lake(slip=0.1, max_episode_steps=3)
    settings = PlaySettings(envs=[entry["envs"][0] for entry in entries])
    assert settings.env_arguments(f"envhub:{LAKE}") == ({"slip": 0.1, "max_episode_steps": 9}, [])


def test_a_damaged_or_newer_file_is_named(model, play):
    for changes, cause in [({"agent": {"colour": 1}}, "no setting"), ({"version": 2}, "upgrade")]:
        edit(model, **changes)
        assert cause in play("eval", LAKE, "--model", model, status=1)


def test_a_store_keeps_no_key_in_its_episodes_settings(play, tmp_path):
    flags = ["--set=tasks=a", "--set=api_key=hush", "--set=server=db://me:hush@here"]
    env = "tests.support.toys:Settable-v0"
    play("rollout", env, "--player=random", "--isolation=inline", *flags)
    with EpisodeStore(tmp_path / "0.sqlite") as store:
        [entry] = json.loads(next(store.episodes()).settings)["envs"]
    assert entry["env_kwargs"] == {"tasks": "a", "server": "db://here"}
