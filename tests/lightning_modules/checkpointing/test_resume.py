"""A run that is stopped and resumed ends as an unbroken one does."""

import random
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch

from envhub.agents import EpisodeStore, Reward
from envhub.cli import lightning
from tests.support.runs import ROOT, in_fresh_process, metrics, repeatable, summary, weights
from tests.support.tiny import tiny_policy
from tests.support.toys import wait_until


class Noise(Reward):
    """A user's code that draws on the global generators."""

    def __call__(self, episode, trajectory):
        noise = 0.01 * (random.random() + float(torch.rand(1))) * episode.success
        return [noise] * len(trajectory.turns)


EVERYTHING = (
    *("--trainer.max_steps=24", "--trainer.val_check_interval=5", "--checkpoint_every=3"),
    *("--data.train_tasks=12", "--data.curriculum.revisit=0.5", "--model.replay.capacity=8"),
    *("--model.estimator=GAE", "--model.estimator.critic.model=policy", "--model.kl.weight=0.1"),
    *("--model.resample_rounds=1", "--model.epochs=2", "--model.mini_batch_size=40"),
    f"--model.rewards=[EnvReward, {__name__}.Noise]",
)


@contextmanager
def running(args):
    with subprocess.Popen(
        [sys.executable, "-m", "envhub", *args],
        cwd=ROOT,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def last_step(folder):
    return metrics(folder)[-1]["step"] if (folder / "metrics.csv").exists() else 0


def timeless(folder):
    return repeatable(metrics(folder))


@pytest.mark.learning
def test_sigkill_sigterm_and_ctrl_c_change_neither_weights_nor_tasks(lake, tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert lightning(lake(*EVERYTHING, folder="whole")) == 0
    args = lake(*EVERYTHING, folder="broken")
    for stop, step in ((signal.SIGKILL, 4), (signal.SIGTERM, 11), (signal.SIGINT, 17)):
        with running(args) as process:
            wait_until(lambda: last_step(broken) >= step or process.poll() is not None)  # noqa: B023
            process.send_signal(stop)
            errors = process.communicate(timeout=120)[1]
        if stop != signal.SIGKILL:
            checkpoint = torch.load(broken / "checkpoints/last.ckpt", weights_only=True)
            assert (process.returncode, checkpoint["global_step"]) == (
                128 + stop,
                last_step(broken),
            )
            assert "--ckpt_path last" in errors
            assert "Traceback" not in errors
        args = lake(*EVERYTHING, "--ckpt_path=last", folder="broken")
    in_fresh_process(args)

    assert weights(broken / "model").equal(weights(whole / "model"))
    assert (summary(broken), timeless(broken)) == (summary(whole), timeless(whole))
    assert {row["step"] for row in metrics(broken) if "val/score" in row} == {0, 5, 10, 15, 20, 24}
    assert sum(row.get("groups/replayed", 0) for row in metrics(whole)) > 0
    with (
        EpisodeStore(whole / "episodes.sqlite") as one,
        EpisodeStore(broken / "episodes.sqlite") as other,
    ):
        assert [*one.entries()] == [*other.entries()]


@pytest.mark.parametrize("lora", [pytest.param("null", marks=pytest.mark.thorough), "{rank: 2}"])
def test_two_and_two_iterations_equal_four(command, tmp_path, lora):
    settings = (f"--model.lora={lora}", "--model.kl.weight=0.1", "--data.train_tasks=4")
    assert lightning(command(*settings, folder="whole")) == 0
    assert lightning(command(*settings, "--trainer.max_steps=2", folder="halves")) == 0
    assert lightning(command(*settings, "--ckpt_path=last", folder="halves")) == 0
    assert lightning(command(*settings, "--seed_everything=1", folder="other")) == 0
    whole, halves, other = (weights(tmp_path / f"{n}/model") for n in ("whole", "halves", "other"))
    assert whole.equal(halves)
    assert not whole.equal(other)
    assert summary(tmp_path / "whole") == summary(tmp_path / "halves")
    assert [row["step"] for row in metrics(tmp_path / "halves")] == [0, 1, 2, 3, 4]
    saved = torch.load(tmp_path / "whole/checkpoints/last.ckpt", weights_only=True)["state_dict"]
    assert {"lora_" in name for name in saved} == {lora != "null"}


STOPS = ("max_steps=1", "max_steps=2", "max_steps=3", "max_epochs=1")


@pytest.mark.parametrize(
    ("stops", "then"),
    [
        (STOPS[1:3], "max_steps=-1"),
        *(pytest.param(STOPS, f"max_steps={n}", marks=pytest.mark.thorough) for n in (-1, 9)),
    ],
)
def test_a_limit_in_epochs_holds_across_a_resume(lake, tmp_path, stops, then):
    settings = ["--data.train_tasks=8", "--model.schedule.iterations=6", "--trainer.max_epochs=3"]
    settings += ["--trainer.max_steps=-1", "--trainer.val_check_interval=3"]
    assert lightning(lake(*settings, folder="whole")) == 0
    for first in stops:
        assert lightning(lake(*settings, f"--trainer.{first}")) == 0
        assert lightning(lake(*settings, f"--trainer.{then}", "--ckpt_path=last")) == 0
        assert summary(tmp_path / "run")["iterations"] == 6, first
        assert "val/score" in metrics(tmp_path / "run")[3], first
        assert weights(tmp_path / "run/model").equal(weights(tmp_path / "whole/model")), first


def test_an_override_is_applied(lake, tmp_path):
    assert lightning(lake()) == 0
    before = weights(tmp_path / "run/model")
    changes = ["--model.optimizer.lr=0", "--model.optimizer.betas=[0.5, 0.6]", "--data.groups=2"]
    assert lightning(lake("--ckpt_path=last", "--trainer.max_steps=4", *changes)) == 0
    assert weights(tmp_path / "run/model").equal(before)
    assert metrics(tmp_path / "run")[-1]["groups/played"] == 2
    saved = torch.load(tmp_path / "run/checkpoints/last.ckpt", weights_only=True)
    assert [*saved["optimizer_states"][0]["param_groups"][0]["betas"]] == [0.5, 0.6]


def test_an_override_that_the_checkpoint_would_undo_is_refused(command, tmp_path, capsys):
    assert lightning(command("--trainer.max_steps=1")) == 0
    tiny_policy(seed=1).save(tmp_path / "twin")  # of the same shape
    for override, key in {
        f"--model.policy={tmp_path / 'twin'}": "model.policy",
        "--model.lora.rank=2": "model.lora",
        "--model.optimizer.amsgrad=true": "model.optimizer",
        "--model.estimator=GAE": "model.estimator.critic.model",
        "--model.optimizer={class_path: torch.optim.SGD, init_args: {lr: 1}}": "model.optimizer",
        "--model.freeze_layers=0": "model.freeze_layers",
    }.items():
        assert lightning(command("--ckpt_path=last", override)) == 2
        assert f"error: {key} can't change with --ckpt_path" in capsys.readouterr().err


@pytest.mark.heavy
def test_a_running_fit_owns_its_folder(lake, tmp_path, capsys):
    with running(lake("--trainer.max_steps=100000")):
        wait_until(lambda: last_step(tmp_path / "run"))
        assert lightning(lake()) == 2
    assert "another run is using" in capsys.readouterr().err
