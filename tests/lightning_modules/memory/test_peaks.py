"""Estimates against the measured memory and checkpoints of real runs in one process."""

import pytest
import torch

from envhub.lightning_modules import estimate_memory, fit
from envhub.lightning_modules.memory.torch_internals import LiveTensors
from tests.support import peaks
from tests.support.runs import TINY

QUICK = ("frozen",)
ALONE = [name for name, case in peaks.CASES.items() if case.ranks == 1]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.thorough) for n in ALONE]
)
def test_the_estimate_covers_the_measured_peak(name, tmp_path):
    peaks.save_models([name], tmp_path)
    peaks.check(name, peaks.compare(peaks.CASES[name], tmp_path))


def test_live_tensors_are_counted_once_and_until_they_are_freed():
    """Both the estimate and the measurements rest on this."""
    older = torch.ones(1000, requires_grad=True)
    with LiveTensors() as live:
        views = [older[:10], older.detach().add_(1)]
        assert live.current == 0
        total = (2 * older).exp().sum()  # the product is freed, and autograd keeps its exponential
        assert (live.current, live.peak) == (4004, 8000)
        total.backward()
        del total, views
        assert live.current == older.grad.nbytes


@pytest.mark.thorough
def test_snapshots_are_in_the_checkpoint(tmp_path):
    settings = {"model.snapshots.every": 1, "model.snapshots.keep": 2, "model.policy.width": 256}
    settings |= {"trainer.max_steps": 3, "trainer.limit_val_batches": 0, "data.groups": 1}
    settings |= {"trainer.precision": "32-true", "trainer.default_root_dir": tmp_path}
    settings |= {"model.loss.entropy_bonus": 0.01}
    estimate = estimate_memory(TINY, settings)
    run = fit(TINY, settings)
    size = (run.folder / "checkpoints/last.ckpt").stat().st_size
    assert estimate.checkpoint_size == pytest.approx(size, rel=0.01)
    size = (run.model / "model.safetensors").stat().st_size
    assert estimate.model_size == pytest.approx(size, rel=0.01)
