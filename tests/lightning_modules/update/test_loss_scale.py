"""Training in float16."""

import math

import pytest
import torch

from envhub.cli import lightning
from envhub.integrations.ranks import Ranks
from envhub.lightning_modules.update.learner import Learner, Pass
from envhub.lightning_modules.update.loss_scale import LossScale
from tests.support.runs import metrics, weights


def stepped(slope, scale):
    """A weight after one step on two passes, whose gradients of `slope` go through float16."""
    weight = torch.ones(1, requires_grad=True)
    learner = Learner(
        torch.optim.SGD([weight], lr=1.0), None, Ranks(), torch.Tensor.backward, scale
    )
    learner.accumulate(lambda: [Pass(1, lambda: slope * weight.half().float().sum())] * 2)
    norm = learner.step(loss_is_finite=math.isfinite(slope))
    return weight.item(), norm


def test_a_small_gradient_survives_only_with_a_scale():
    assert stepped(1e-8, None)[1] == 0
    assert stepped(1e-8, LossScale())[1] == pytest.approx(2e-8, 1e-3)


def test_an_overflow_costs_no_step():
    scale = LossScale()
    assert stepped(100.0, scale) == (-199.0, 200.0)
    assert scale.value == 512


def test_a_loss_that_is_not_finite_leaves_the_scale_alone():
    scale = LossScale()
    assert stepped(math.nan, scale)[0] == 1
    assert scale == LossScale()


def test_a_gradient_that_no_scale_saves_is_skipped():
    assert stepped(1e6, LossScale()) == (1.0, math.inf)


def test_the_scale_grows_again():
    scale = LossScale(value=4.0, steps=199)
    stepped(1.0, scale)
    assert scale == LossScale(value=8.0)


def test_a_run_in_float16_takes_every_step_and_resumes_exactly(lake, tmp_path):
    half = "--trainer.precision=16-mixed", "--trainer.limit_val_batches=0"
    assert lightning(lake(*half, "--trainer.max_steps=2", folder="whole")) == 0
    assert lightning(lake(*half, "--trainer.max_steps=1")) == 0
    assert lightning(lake(*half, "--trainer.max_steps=2", "--ckpt_path=last")) == 0
    assert weights(tmp_path / "run/model").equal(weights(tmp_path / "whole/model"))
    for row in metrics(tmp_path / "whole"):
        assert row["train/skipped_steps"] == 0
        assert 0 < row["train/grad_norm"] < 100
        assert 1e-6 < row["train/sampler_gap"] < 1e-3  # between float32's and bfloat16's
