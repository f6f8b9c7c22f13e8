"""The parts of the strategies that need no second rank. See also tests/scale."""

import atexit
import inspect
import signal
import subprocess
import sys

import pytest
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy

from envhub import ConfigError
from envhub.lightning_modules import DDP, DeepSpeed
from envhub.lightning_modules.lightning_internals import ending_other_ranks


def test_a_failure_takes_started_ranks_from_lightnings_watch_and_kills_them_at_exit(monkeypatch):
    trainer = Trainer(accelerator="cpu", devices=2, strategy=DDP(), logger=False)
    launcher = trainer.strategy.launcher
    assert "_launch_process_observer(self.procs)" in inspect.getsource(launcher.launch), (
        "Lightning's private launcher has changed: update ending_other_ranks"
    )
    exit_hooks = []
    monkeypatch.setattr(atexit, "register", exit_hooks.append)
    watched = launcher.procs
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as rank:
        watched.append(rank)
        with pytest.raises(KeyboardInterrupt), ending_other_ranks(trainer):
            raise KeyboardInterrupt
        assert (watched, rank.poll()) == ([], None)
        [kill] = exit_hooks
        kill()
        assert rank.wait() == -signal.SIGKILL


def test_lightning_still_has_every_hook_that_the_strategies_override():
    members = {*vars(DDP), *vars(DeepSpeed)}
    assert {name for name in members if not hasattr(DDPStrategy, name)} == {"weights_dtype"}


@pytest.mark.parametrize(
    ("strategy", "settings", "message"),
    [
        (DDP, {"timeout": 0.5}, "timeout must be greater than or equal to 1"),
        (DeepSpeed, {"stage": 4}, "stage must be 1, 2 or 3"),
    ],
)
def test_bad_settings_are_named(strategy, settings, message):
    with pytest.raises(ConfigError, match=message):
        strategy(**settings)
