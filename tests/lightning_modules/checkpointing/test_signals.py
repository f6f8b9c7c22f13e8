"""Every signal that ends a command stops a run with a checkpoint."""

import asyncio
import gc
import itertools
import os
import pty
import signal
import sys
import warnings

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.plugins.environments import SLURMEnvironment

from envhub.cli import lightning
from envhub.lightning_modules.checkpointing.interrupts import Interrupts
from envhub.processes.signals import STOP_SIGNALS, stopping_like_ctrl_c
from tests.support.runs import summary

QUICK = ("--data.groups=1", "--data.val_tasks=1", "--data.env_kwargs.max_episode_steps=2")


class Send(Callback):
    """In the middle of the second update, or of a validation of its own."""

    def __init__(self, name: str):
        self._number = signal.Signals[name]

    def on_before_optimizer_step(self, trainer, *_):
        if trainer.global_step == 1:
            signal.raise_signal(self._number)

    def on_validation_start(self, trainer, *_):
        if trainer.state.fn != "fit":
            signal.raise_signal(self._number)


def sending(name):
    return f"--trainer.callbacks={__name__}.Send", f"--trainer.callbacks.name={name}"


def saved_step(run):
    return torch.load(run / "checkpoints/last.ckpt", weights_only=True)["global_step"]


@pytest.mark.parametrize("number", STOP_SIGNALS, ids=lambda number: number.name)
def test_a_signal_waits_until_the_run_is_whole(number):
    if signal.getsignal(number) == signal.SIG_IGN:
        pytest.skip("this process was told to ignore it")
    with stopping_like_ctrl_c():
        (interrupts := Interrupts()).install()
        try:
            signal.raise_signal(number)
            signal.raise_signal(signal.SIGTERM)
            with pytest.raises(KeyboardInterrupt), interrupts.allowed():
                pass
        finally:
            interrupts.remove()
    assert (interrupts.received, interrupts.is_clean) == (number, True)


@pytest.mark.parametrize("open_output", [pty.openpty, os.pipe], ids=["terminal", "pipe"])
def test_a_closed_output_does_not_stop_the_save(lake, tmp_path, monkeypatch, capfd, open_output):
    far_end, own_end = open_output()
    on_step = Send.on_before_optimizer_step

    def hang_up(self, trainer, *_):
        if trainer.global_step == 1:
            os.close(far_end)
        on_step(self, trainer)

    monkeypatch.setattr(Send, "on_before_optimizer_step", hang_up)
    os.dup2(own_end, 2)  # capfd puts it back
    os.close(own_end)
    with open(2, "w", buffering=1, closefd=False) as errors, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", errors)
        with pytest.raises(SystemExit, match=str(128 + signal.SIGXCPU)):
            lightning(lake(*QUICK, *sending("SIGXCPU")))
    assert saved_step(tmp_path / "run") == 2


def test_a_stopped_validation_exits_with_its_signal(lake):
    assert lightning(["validate", *lake(*QUICK, *sending("SIGUSR2"))[1:]]) == 128 + signal.SIGUSR2


def test_slurm_requeues_a_saved_run_which_the_same_command_resumes(lake, tmp_path, monkeypatch):
    (tmp_path / "scontrol").write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/asked\n')
    (tmp_path / "scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    job = {"NTASKS": 1, "JOB_NAME": "run", "JOB_ID": 42, "PROCID": 0, "LOCALID": 0, "NODEID": 0}
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert SLURMEnvironment.detect()
    args, run = lake(*QUICK, *sending("SIGUSR1")), tmp_path / "run"
    with pytest.raises(SystemExit, match=str(128 + signal.SIGUSR1)):
        lightning(args)
    assert ((tmp_path / "asked").read_text(), saved_step(run)) == ("requeue 42\n", 2)
    assert lightning(args) == 0
    assert (summary(run)["iterations"], summary(run)["val_before"]["iteration"]) == (3, 0)
    assert not (run / "previous").exists()


def test_a_signal_at_any_call_of_a_rollout_stops_cleanly_or_waits(caplog):
    async def play():
        await asyncio.sleep(0)

    def stopped_at(call):
        """Whether the signal came. Python runs a handler between any two statements."""
        interrupts = Interrupts()
        calls = itertools.count()

        def trace(*_):
            if next(calls) == call:
                signal.raise_signal(signal.SIGINT)

        interrupts.install()
        sys.settrace(trace)
        try:
            interrupts.run(play)
        except KeyboardInterrupt:
            assert interrupts.is_clean
        finally:
            sys.settrace(None)
            interrupts.remove()
        return interrupts.received

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        gc.collect()
        caught.clear()
        points = len([*itertools.takewhile(stopped_at, itertools.count())])
        gc.collect()
    assert points > 100
    assert [str(warning.message) for warning in caught] == []
    assert caplog.messages == []
