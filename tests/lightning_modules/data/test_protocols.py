"""A run scores its `protocols` beside the held-out tasks, under their labels."""

import json

import pytest
import yaml

from envhub import ConfigError
from envhub.agents import EpisodeStore, EvalProtocol
from envhub.cli import lightning, main
from envhub.lightning_modules import EnvShare, TaskDataModule
from tests.support.runs import ROOT, TINY, metrics, summary

SHOP = "envhub/WebShop-v0"
HOUSE = "envhub/ALFWorld-v0"
LABEL = "the GiGPO paper's protocol (not held out: it includes training tasks)"


def shipped(config):
    return yaml.safe_load((ROOT / f"configs/{config}.yaml").read_text())


def small(config, folder, *more):
    """A shipped GPU config's command, with a random model, generated data and short episodes."""
    settings = shipped(config)
    settings["trainer"] = {"default_root_dir": str(folder), "accelerator": "cpu", "max_steps": 2}
    settings["trainer"]["val_check_interval"] = 1
    data = settings["data"]["init_args"]
    data |= {"groups": 1, "group_size": 2, "val_tasks": 2}
    data["env_kwargs"] |= {"data_dir": None, "max_episode_steps": 2}
    data["protocols"]["paper"]["tasks"] = 3
    model = settings["model"]["init_args"]
    model |= {"policy": {"words": "go", "layers": 1, "width": 16, "heads": 1}, "sampler": None}
    model["agent"] |= {"max_tokens": 2, "max_prompt_tokens": None}
    return ["fit", f"--config={json.dumps(settings)}", *more]


def tasks_in(store_path, **filters):
    with EpisodeStore(store_path) as store:
        return sorted(episode.task.id for episode in store.episodes(**filters))


def test_the_label_reaches_the_metrics_the_summary_and_evaluations(tmp_path, capsys):
    run = tmp_path / "run"
    assert lightning(small("webshop_1.5b", run, "--data.env_kwargs.num_products=200")) == 0
    assert f"By {LABEL}, on 3 tasks:\n  before  score" in capsys.readouterr().out
    for row in metrics(run):
        assert float(row["protocol/paper/turns"]) == float(row["val/turns"]) == 2
    for result in (summary(run)["val_before"], summary(run)["val_after"]):
        paper = result["protocols"]["paper"]
        assert (result["episodes"], paper["episodes"], paper["label"]) == (2, 3, LABEL)
    store = run / "episodes.sqlite"
    drawn = [tasks_in(store, phase="protocol", iteration=n) for n in range(3)]
    assert [len(tasks) for tasks in drawn] == [3, 3, 3]
    assert drawn[0] != drawn[1] != drawn[2]

    evaluate = ["eval", f"--model={run / 'model'}", "--protocol=paper"]
    assert main([*evaluate, "--seed=2", f"--output={tmp_path / 'e.sqlite'}"]) == 0
    assert f"protocol     {LABEL}" in capsys.readouterr().out
    assert tasks_in(tmp_path / "e.sqlite") == drawn[2]
    assert main([*evaluate, "--tasks=2", f"--report={tmp_path / 'report'}"]) == 0
    report = json.loads((tmp_path / "report/report.json").read_text())
    assert (report["protocol"], report["split"], report["tasks"]) == (LABEL, "all", 2)
    assert "not held out: it includes" in (tmp_path / "report/report.html").read_text()
    for flag, error in [("--protocol=x", "which have paper"), ("--split=val", "leave out --split")]:
        assert main([*evaluate, flag]) != 0
        assert error in capsys.readouterr().err

    assert main(["dataset", "build", f"--input={run}", f"--output={tmp_path / 'd.jsonl'}"]) == 0
    assert "--phase protocol" in capsys.readouterr().out


def test_a_resumed_run_stores_each_protocol_once_and_a_later_stage_inherits_none(lake, tmp_path):
    protocol = "--data.protocols={seen: {label: Seen, split: train, tasks: 2}}"
    assert lightning(lake(protocol, "--trainer.max_steps=1")) == 0
    assert lightning(lake(protocol, "--trainer.max_steps=1", "--ckpt_path=last")) == 0
    assert len(tasks_in(tmp_path / "run/episodes.sqlite", phase="protocol")) == 4
    config = yaml.safe_load(TINY.read_text())
    config["data"]["init_args"] = {}
    config["model"]["init_args"]["policy"] = str(tmp_path / "run/model")
    assert lightning(lake("--trainer.max_steps=1", config=json.dumps(config), folder="next")) == 0
    assert "protocols" not in summary(tmp_path / "next")["val_after"]


def test_only_a_protocol_with_training_tasks_is_marked():
    protocols = {
        "same": EvalProtocol(label="A", split="valid_seen", env="house"),
        "other": EvalProtocol(label="B", split="val", env="shop"),
    }
    envs = {"house": EnvShare(HOUSE, train_split="val"), "shop": EnvShare(SHOP)}
    house, shop = TaskDataModule(envs=envs, protocols=protocols).env_entries
    assert house["protocols"]["same"]["label"].startswith("A (not held out")
    assert shop["protocols"] == {"other": {"label": "B", "split": "val", "tasks": 128}}


@pytest.mark.parametrize(
    ("name", "protocol", "more", "message"),
    [
        ("p", {"split": "all"}, {"val_split": "all"}, "'all' is not held out"),
        ("p", {"split": "all"}, {"train_split": "all"}, "'val' is not held out"),
        ("p", {"split": "vall"}, {}, "protocols.p: .*vall"),
        ("p", {"split": "all", "env": "shop"}, {}, "protocols.p.env must be one of"),
        ("a/b", {"split": "all"}, {}, "may have only letters"),
    ],
)
def test_a_protocol_lifts_no_guard_and_is_checked_early(name, protocol, more, message):
    protocols = {name: EvalProtocol(label="P", **protocol)}
    with pytest.raises(ConfigError, match=message):
        TaskDataModule(HOUSE, protocols=protocols, **more).setup("validate")


@pytest.mark.parametrize("config", ["webshop_7b", "alfworld_7b", "alfworld_7b_two_nodes"])
def test_the_larger_configs_play_as_the_smaller(config):
    one = shipped(config)
    other = shipped(f"{config.partition('_')[0]}_1.5b")
    assert one["data"] == other["data"]
    assert one["model"]["init_args"]["agent"] == other["model"]["init_args"]["agent"]
