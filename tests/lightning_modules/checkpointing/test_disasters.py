"""A run that is killed at any moment, or whose disk fills, loses nothing that it had saved."""

import multiprocessing
import random
import signal
import subprocess
import sys
import time
from statistics import median

import pytest

from envhub.agents import EpisodeStore
from envhub.cli import lightning
from envhub.lightning_modules.checkpointing.checkpoint_io import SafeCheckpointIO
from tests.support.runs import metrics, summary, weights

LONG = ("--trainer.max_steps=80", "--trainer.val_check_interval=7", "--checkpoint_every=1")
LONG += ("--model.replay.capacity=8", "--trainer.enable_progress_bar=false")
LAST = "checkpoints/last.ckpt"


def stamp(path):
    return path.stat().st_mtime_ns if path.exists() else 0


@pytest.mark.long
def test_twenty_sigkills_leave_the_final_weights_as_they_are(lake, tmp_path):
    whole, run, rng = tmp_path / "whole", tmp_path / "run", random.Random(0)
    assert lightning(lake(*LONG, folder="whole")) == 0
    iteration = median(row["time/rollout"] + row["time/update"] for row in metrics(whole)[1:])
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["envhub.lightning_modules.cli.main"])
    cut_short = 0
    for number in range(20):
        before, old = stamp(run / LAST), {*run.glob("checkpoints/*.draft")}
        args = lake(*LONG, *["--ckpt_path=last"] * (number > 0))
        (process := context.Process(target=lightning, args=[args])).start()
        while process.is_alive() and stamp(run / LAST) == before:  # so that the run gets on
            time.sleep(0.001)
        if number % 2:  # while a checkpoint is being written
            while process.is_alive() and not {*run.glob("checkpoints/*.draft")} - old:
                pass
        else:
            time.sleep(rng.uniform(0, 3 * iteration))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        cut_short += bool({*run.glob("checkpoints/*.draft")} - old)
    assert lightning(lake(*LONG, "--ckpt_path=last")) == 0
    assert cut_short
    assert weights(run / "model").equal(weights(whole / "model"))
    assert summary(run) == summary(whole)
    assert [row["step"] for row in metrics(run)] == [*range(81)]


@pytest.mark.long
@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--checkpoint_every=50", "episode store: database or disk is full"),
        ("--checkpoint_every=1", "checkpoints: OSError: [Errno 28] No space left"),
        ("--trainer.max_steps=2", "model: No space left"),
    ],
)
def test_a_full_disk_is_named_and_the_run_goes_on_once_there_is_room(lake, tmp_path, flag, cause):
    run, saved = tmp_path / "run", tmp_path / "saved"
    assert lightning(lake(*LONG, "--trainer.max_steps=2", folder="saved")) == 0
    used = sum(path.stat().st_size + 4096 for path in saved.rglob("*") if path.is_file())
    size = used + 100_000
    disk = ["bwrap", "--dev-bind", "/", "/", "--size", str(size), "--tmpfs", run]
    script = 'cp -r saved/. run; "$@"; status=$?; cp -r run after; exit $status'
    command = [sys.executable, "-m", "envhub", *lake(*LONG, "--ckpt_path=last", flag)]
    done = subprocess.run(
        [*disk, "sh", "-c", script, "sh", *command], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert cause in done.stderr
    assert SafeCheckpointIO().load_checkpoint(tmp_path / "after" / LAST)["global_step"] == 2
    with EpisodeStore(tmp_path / "after/episodes.sqlite") as store:
        assert len([*store.episodes(phase="train", iteration=2)]) == 16
    assert lightning(lake(*LONG, "--trainer.max_steps=4", "--ckpt_path=last", folder="after")) == 0
