"""Training from Python gives what the commands give, and leaves the process as it was."""

import asyncio
import logging
import os
import random
import re
import signal
import sys
import warnings
from functools import partial

import numpy as np
import pytest
import torch
import yaml
from jsonargparse import ArgumentParser
from lightning.pytorch import Callback

from envhub import ConfigError
from envhub.agents import Agent, EnvReward, EpisodeStore, MultiTurn, Reward
from envhub.cli import lightning
from envhub.integrations.transformers import RandomModel
from envhub.lightning_modules import (
    ClippedLoss,
    RLModule,
    SampleDataModule,
    Schedule,
    SFTModule,
    TaskDataModule,
    check_config,
    export_model,
    fit,
    preflight,
    test,
    validate,
)
from envhub.processes.signals import STOP_SIGNALS
from tests.integrations.datasets.inputs import chat, write_rows
from tests.support.runs import ROOT, TINY, metrics, repeatable, summary, weights

SMALL = {"groups": 2, "group_size": 4, "val_tasks": 2, "test_tasks": 3}
SMALL_DATA = {f"data.{key}": value for key, value in SMALL.items()}


@pytest.fixture
def trainer(tmp_path):
    def trainer(folder="run", **settings):
        fixed = {"max_steps": 2, "accelerator": "cpu", "precision": "32-true"}
        return {"default_root_dir": tmp_path / folder, **fixed, **settings}

    return trainer


def lake_data():
    """The data module of tiny_grpo.yaml."""
    arguments = {"observation_mode": "local", "max_episode_steps": 10}
    return TaskDataModule("envhub/FrozenLake-v0", arguments, **SMALL)


def lake_module(**changes):
    """The module of tiny_grpo.yaml."""
    settings = {
        "agent": Agent(system_prompt="", turn_prompt="{observation}", history=0, constrain=True),
        "rewards": [EnvReward()],
        "loss": ClippedLoss(entropy_bonus=0.02),
        "optimizer": partial(torch.optim.AdamW, lr=1e-3),
        "schedule": Schedule(warmup=5, decay="linear", floor=0.1),
    }
    policy = RandomModel(words="up down left right ice hole edge goal The is and")
    return RLModule(policy, **(settings | changes))


def outcome(run):
    """All that a run's folder holds, apart from timings, the checkpoint and the config."""
    with EpisodeStore(run / "episodes.sqlite") as store:
        episodes = [*store.entries()]
    return {
        "files": sorted(path.relative_to(run) for path in run.rglob("*")),
        "metrics": repeatable(metrics(run)),
        "summary": summary(run),
        "episodes": episodes,
        "settings": (run / "envhub.json").read_text(),
        "model": {path.name: path.read_bytes() for path in (run / "model").iterdir()},
    }


def process_state():
    return (
        [signal.getsignal(number) for number in STOP_SIGNALS],
        dict(os.environ),
        [*warnings.filters],
        logging.getLogRecordFactory(),
        logging.getLogger("lightning.pytorch.utilities.rank_zero").level,
        dict(vars(ArgumentParser)),
        (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
        torch.are_deterministic_algorithms_enabled(),
    )


def test_the_command_a_config_and_objects_give_the_same_run(trainer, tmp_path):
    settings = SMALL_DATA | {f"trainer.{k}": v for k, v in trainer("command").items()}
    flags = [f"--{key}={value}" for key, value in settings.items()]
    assert lightning(["fit", f"--config={TINY}", *flags, "--seed_everything=3"]) == 0
    expected = outcome(tmp_path / "command")
    by_name = fit("tiny_grpo", SMALL_DATA, trainer=trainer("name"), seed_everything=3)
    objects = fit(model=lake_module(), data=lake_data(), trainer=trainer(), seed_everything=3)
    stored = yaml.safe_load((objects.folder / "config.yaml").read_text())
    again = fit(stored, trainer=trainer("again"))
    for result in (by_name, objects, again):
        assert outcome(result.folder) == expected
        assert (result.summary, result.model) == (expected["summary"], result.folder / "model")
    texts = [(tmp_path / name / "config.yaml").read_text() for name in ("command", "name")]
    assert texts[0].replace(str(tmp_path / "command"), str(by_name.folder)) == texts[1]


class StopInSetup(Callback):
    def setup(self, trainer, pl_module, stage):
        signal.raise_signal(signal.SIGINT)


@pytest.fixture
def ctrl_c():
    """Python's own handler, which a test runner in the background may lack."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_under_a_running_loop_the_same_objects_stop_and_resume(trainer, monkeypatch, ctrl_c):
    monkeypatch.setattr(sys, "argv", ["ipykernel_launcher.py", "-f", "kernel.json"])
    data = lake_data()
    whole = fit(model=lake_module(), data=data, trainer=trainer("whole"))

    class StopInRollouts(MultiTurn):
        async def __call__(self, task, seed):
            if module.global_step == 1 and not presses:
                presses.append(task)
                os.kill(os.getpid(), signal.SIGINT)
            return await super().__call__(task, seed)

    presses = []
    module = lake_module(workflow=StopInRollouts)

    async def cell():
        before = process_state()
        with pytest.raises(KeyboardInterrupt, match='ckpt_path="last"'):
            fit(model=module, data=data, trainer=trainer(deterministic=True))
        with pytest.raises(ConfigError, match="already been trained"):
            fit(model=module, data=data, trainer=trainer())
        result = fit(model=module, data=data, trainer=trainer(), ckpt_path="last")
        assert process_state() == before
        await asyncio.sleep(0)  # a stop that was left in this loop would come out here
        return result

    resumed = asyncio.run(cell())
    assert weights(resumed.model).equal(weights(whole.model))


def test_ctrl_c_while_the_model_loads_leaves_ctrl_c_working(trainer, ctrl_c):
    with pytest.raises(KeyboardInterrupt):
        fit("tiny_grpo", SMALL_DATA, trainer=trainer(callbacks=[StopInSetup()]))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_objects_are_checked_trained_evaluated_and_exported(trainer, tmp_path, capsys):
    class Bonus(Reward):
        def __call__(self, episode, trajectory):
            return [float(turn.action == "up") for turn in trajectory.turns]

    run = {"model": lake_module(rewards=[Bonus()]), "data": lake_data(), "trainer": trainer()}
    preflight(**run)
    assert "All checks passed." in capsys.readouterr().out
    untrained = validate(**run)
    trained = fit(**run)
    assert untrained.summary["val"] == trained.summary["val_before"]
    tested = test(**run)
    assert (tested.folder, tested.model) == (tmp_path / "run/test", None)
    assert tested.summary["test"]["episodes"] == 3
    assert tested.summary["weights"] == str(tmp_path / "run/checkpoints/last.ckpt")

    assert export_model(str(trained.folder), tmp_path / "out") == 2
    assert weights(tmp_path / "out").equal(weights(trained.model))
    with pytest.raises(ConfigError, match=r"model\.rewards has a part that could not be saved"):
        check_config(trained.folder / "config.yaml")


def test_sft_from_objects_equals_its_stored_config(trainer, tmp_path):
    write_rows(tmp_path / "data.jsonl", [chat("a", "b"), chat("c", "d")])
    write_rows(tmp_path / "data.val.jsonl", [chat("e", "f")])
    data = SampleDataModule(str(tmp_path / "data.jsonl"), batch_size=1)
    first = fit(model=SFTModule(RandomModel(width=16)), data=data, trainer=trainer())
    second = fit(first.folder / "config.yaml", trainer=trainer("second"))
    assert first.summary["val_after"]["loss"] < first.summary["val_before"]["loss"]
    assert first.summary == second.summary


def test_a_module_with_its_own_agent_inherits_nothing_from_a_trained_model(trainer, capsys):
    class Local(RLModule):
        pass

    settings = trainer(max_steps=1, limit_val_batches=0)
    trained = fit(model=lake_module(), data=lake_data(), trainer=settings)
    agent = Agent(system_prompt="", turn_prompt="The {observation}", history=0, constrain=True)
    module = Local(str(trained.model), agent=agent)
    assert validate(model=module, data=lake_data(), trainer=trainer("other")).summary["val"]
    assert "From the saved settings" not in capsys.readouterr().out


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    section = (ROOT / "docs/training.md").read_text().partition("## Training from Python")[2]
    section = section.partition("\n## ")[0]
    names = {}
    for code in re.findall(r"```py\n(.*?)```", section, re.DOTALL):
        exec(code, names)
    assert (names["result"].model / "envhub.json").is_file()


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (["tiny_grop"], {}, "neither a file nor .* shipped config.*tiny_grpo"),
        (["tiny_grpo", "--data.groups=2"], {}, "overrides must be a dict or a list"),
        (["tiny_grpo"], {"max_steps": 2}, "max_steps"),
        (["tiny_grpo", {"model.rewards": [EnvReward()]}], {}, "model.rewards must be plain data"),
        (["tiny_grpo", {"data.groups": 2}], {"data": lake_data()}, "data.groups can't be overr"),
        ([lake_data()], {}, "Pass objects by keyword"),
        ([], {"model": lake_module(), "data": SampleDataModule("a")}, "needs a TaskDataModule"),
        ([], {}, "model"),
    ],
)
def test_a_mistake_raises_a_config_error(arguments, settings, message):
    with pytest.raises(ConfigError, match=message):
        check_config(*arguments, **settings)
