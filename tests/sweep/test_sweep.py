import json
import signal
import subprocess
import sys

import pytest
import yaml

from envhub.agents import EpisodeStore
from envhub.cli import main
from envhub.errors import ConfigError
from envhub.integrations.sweeps.folder import SweepFolder
from envhub.io.files import claimed
from envhub.lightning_modules import fit
from envhub.sweep import run_sweep, training
from envhub.sweep.grid import grid_of
from envhub.sweep.progress import Progress
from tests.support.runs import metrics, summary, weights

SMALL = {
    "trainer.accelerator": "cpu",
    "trainer.precision": "32-true",
    "trainer.max_steps": 4,
    "trainer.val_check_interval": 2,
    "data.groups": 3,
    "data.group_size": 4,
    "data.val_tasks": 8,
}
FLAGS = ["--config", "tiny_gigpo", *(f"--{key}={value}" for key, value in SMALL.items())]
PARTS = """
import os, signal, time
from lightning.pytorch import Callback

class Crash(Callback):
    def on_train_batch_end(self, *args):
        raise ZeroDivisionError("of my own making")

class StopTheSweep(Callback):
    def on_train_batch_end(self, trainer, module, *args):
        if trainer.global_step == 3:
            os.kill(os.getppid(), signal.SIGTERM)
            while not module.interrupts.received:
                time.sleep(0.01)
"""


@pytest.fixture(autouse=True)
def _in_a_users_folder(tmp_path, monkeypatch):
    (tmp_path / "sweep_parts.py").write_text(PARTS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("sweep_parts", None)


def planned(overrides=(), **arguments):
    overrides = SMALL | dict(overrides)
    return run_sweep("tiny_gigpo", overrides, output="out", seeds=1, dry_run=True, **arguments)


def sweep(*flags):
    return main(["sweep", *FLAGS, "--output", "out", "--seeds", "1", *flags])


def test_another_class_drops_the_configs_arguments_and_the_same_class_keeps_them(tmp_path):
    vary = ["model.estimator=GRPO,GiGPO"]
    grpo, gigpo = (setting["values"] for setting in planned(vary=vary).report["settings"])
    assert grpo == {"model.estimator": "envhub.lightning_modules.GRPO"}
    assert gigpo["model.estimator.mode"] == "mean_std_norm"
    assert not (tmp_path / "out").exists()


def test_a_settings_file_is_under_the_flags_and_its_pairs_are_over_them(tmp_path):
    text = "trainer:\n  max_steps: 9\nmodel:\n  init_args:\n    epochs: 2\n"
    (tmp_path / "more.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    result = planned(settings={"file": "more.yaml", "pair": ["trainer.max_steps=7"]})
    assert [setting["values"] for setting in result.report["settings"]] == [
        {"trainer.max_steps": 4, "model.epochs": 2},
        {"trainer.max_steps": 7, "model.epochs": 1},
    ]


MEMORY = "{history: null, memory: {class_path: FileMemory, init_args: {path: %s}}}"
CHEAP_MISTAKES = [
    (["--vary", "model.estimator=Gigpo,GRPO"], "setting Gigpo: model.estimator: there is no"),
    (["--setting", "a", "--setting", "a"], "a name of its own"),
    (["--setting", "a", "absent.yaml"], "absent.yaml is neither a file"),
    (["--seeds", "0"], "seeds must be greater than or equal to 1"),
    (["--target", "50"], "target must be less than or equal to 1"),
    (["--report-only"], "there is no sweep in out"),
]
DEEPER_MISTAKES = [
    (["--vary", "data.env=envhub/FrozenLak-v0"], "FrozenLak-v0"),
    (["--setting", "alone", "data.group_size=1"], "group_size must be at least 2"),
    (["--setting", "a", "--setting", "b", "model.epochs=1"], "a and b are the same setting"),
    (["--trainer.max_steps=-1"], "it would never end"),
    (["--model.agent", MEMORY % "m"], "all runs would share the memory m:"),
]


@pytest.mark.parametrize(
    ("flags", "message"),
    [*CHEAP_MISTAKES, *(pytest.param(*case, marks=pytest.mark.heavy) for case in DEEPER_MISTAKES)],
)
def test_a_mistake_is_named_before_anything_is_written(flags, message, tmp_path, capsys):
    assert sweep(*flags) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_folder_that_is_in_use_or_holds_other_files_is_refused(tmp_path, capsys):
    with claimed(tmp_path / "out/.sweep.lock", "sweep", ""):
        assert sweep() == 2
    assert "another sweep is using out" in capsys.readouterr().err
    (tmp_path / "out/report.md").write_text("mine")
    assert sweep() == 2
    assert "report.md is in the way" in capsys.readouterr().err


@pytest.mark.heavy
def test_a_settings_folder_follows_the_users_code(tmp_path):
    memory = MEMORY % '"${trainer.default_root_dir}/m"'
    own = {"trainer.callbacks": ["sweep_parts.Crash"], "model.agent": memory}
    [first] = planned(own).runs
    assert planned(own | {"checkpoint_every": 1}).runs == [first]
    (tmp_path / "sweep_parts.py").write_text(PARTS + "# edited")
    assert planned(own).runs != [first]


@pytest.mark.heavy
def test_a_variables_value_is_not_stored(monkeypatch):
    monkeypatch.setenv("SWEEP_PROMPT", "a private sentence")
    monkeypatch.setenv("ENVHUB_CONFIG_VARIABLES", "")
    result = planned(vary=["model.agent.system_prompt=plain,${oc.env:SWEEP_PROMPT}"])
    assert "private" not in json.dumps(result.report) + str(result.runs)
    assert "oc.env:SWEEP_PROMPT" in str(result.report["settings"][1]["values"])


@pytest.mark.heavy
def test_a_failed_run_stops_no_other_and_only_what_is_new_runs_again(tmp_path, capfd, monkeypatch):
    reported = []  # the number of ended runs in the report, as each run ends
    end = Progress.end

    def look_and_end(*arguments):
        runs = json.loads((tmp_path / "out/report.json").read_text())["runs"]
        reported.append(sum(run["state"] in ("failed", "finished") for run in runs))
        end(*arguments)

    monkeypatch.setattr(Progress, "end", look_and_end)
    tree = ["model.workflow=envhub.agents.Branching", "model.workflow.at=[1, 2]"]
    tree += ["model.filters=[{class_path: VarianceFilter, init_args: {keep: 0.3}}]"]
    crash = ["--setting", "crash", "trainer.callbacks=[sweep_parts.Crash]"]
    assert sweep(*crash, "--setting", "a tree", *tree, "--first-seed=101", "--jobs=2") == 1
    printed = capfd.readouterr()
    assert "1 of 2 runs failed: crash, seed 101" in printed.err
    assert reported[0] == 0 < reported[1]
    assert "Training" not in printed.out + printed.err

    crashed, finished = SweepFolder(tmp_path / "out").runs()
    assert "Traceback" in crashed.log.read_text()
    assert "ZeroDivisionError: of my own making" in (tmp_path / "out/report.html").read_text()
    assert yaml.safe_load((finished.folder / "config.yaml").read_text())["seed_everything"] == 101
    report = json.loads((tmp_path / "out/report.json").read_text())
    success = summary(finished.folder)["val_after"]["success"]
    assert report["settings"][1]["final"]["success"]["by_seed"] == {"101": success}

    with EpisodeStore(finished.folder / "episodes.sqlite") as store:
        played = [*store.episodes(phase="train")]
    turns = {turn.node: turn for episode in played for turn in episode.turns}
    tokens = sum(len(turn.tokens.response_ids) for turn in turns.values())
    cost = {"iteration": 4, "episodes": len(played), "sampled tokens": tokens}
    assert report["runs"][1]["cost"] == cost
    assert tokens > sum(row.get("tokens/sampled", 0) for row in metrics(finished.folder))

    assert sweep("--setting", "renamed", *tree, "--first-seed=101") == 0
    assert "starting" not in capfd.readouterr().out
    assert sweep("--setting", "renamed", *tree, "--first-seed=101", "--seeds=2", "--dry-run") == 0
    assert "seed 101: finished\nrenamed, seed 102: would run" in capfd.readouterr().out
    assert sweep("--setting", "renamed", "--first-seed=101", "--dry-run") == 0
    assert f"runs stay in {finished.folder.parent.relative_to(tmp_path)}" in capfd.readouterr().out


@pytest.mark.learning
def test_a_stopped_sweep_goes_on_to_the_weights_of_a_plain_run(tmp_path, capfd):
    flags = ["--trainer.callbacks=[sweep_parts.StopTheSweep]", "--first-seed=7"]
    command = [sys.executable, "-m", "envhub", "sweep", *FLAGS, *flags, "--output=out", "--seeds=2"]
    stopped = subprocess.run([*command, "--jobs=1"], timeout=200)
    assert stopped.returncode == 128 + signal.SIGTERM
    runs = SweepFolder(tmp_path / "out").runs()
    assert [run.state() for run in runs] == ["unfinished", "not started"]
    assert "Unfinished, and so in no table" in (tmp_path / "out/report.md").read_text()

    assert sweep(*flags) == 0  # from iteration 3, or the callback would stop it again
    assert "config, seed 7: resuming" in capfd.readouterr().out
    plain = fit("tiny_gigpo", SMALL, seed_everything=7, trainer={"default_root_dir": "plain"})
    assert weights(runs[0].folder / "model").allclose(weights(plain.model), atol=1e-5)
    [line] = json.loads((tmp_path / "out/report.json").read_text())["curves"]["val/success"]
    assert line["x"]["episodes"] == [0, 24, 48]


def test_a_run_refuses_a_config_that_was_edited_after_the_check(tmp_path):
    (tmp_path / "more.yaml").write_text("trainer: {max_steps: 1}")
    prints = training.Fingerprints(tmp_path / "out", {})
    [setting] = training.check_settings(grid_of(["tiny_grpo", "more.yaml"], (), (), {}), prints)
    (tmp_path / "more.yaml").write_text("trainer: {max_steps: 2}")
    with pytest.raises(ConfigError, match="changed after the sweep began"):
        training.train(setting, 0, tmp_path / "run", prints)
    assert not (tmp_path / "run").exists()
