"""A run has one seed, whatever its processes start with. Two ranks are in tests/scale."""

import torch

from envhub.cli import lightning
from tests.support.runs import weights


def test_a_run_without_a_named_seed_resumes_with_its_own(lake, tmp_path, capsys):
    def fit(start, *flags, folder="run"):
        torch.manual_seed(start)
        unseeded = ["--seed_everything=false", "--model.kl.weight=1", "--model.schedule.warmup=0"]
        unseeded += ["--model.schedule.iterations=2", "--trainer.max_steps=2"]
        return lightning(lake(*unseeded, "--trainer.limit_val_batches=0", *flags, folder=folder))

    assert fit(2**64 - 1, folder="whole") == fit(2**64 - 1, "--trainer.max_steps=1") == 0
    assert fit(6, "--ckpt_path=last", "--seed_everything=6") == 2
    assert "seed_everything can't change" in capsys.readouterr().err
    assert fit(7, "--ckpt_path=last") == 0
    assert weights(tmp_path / "run/model").equal(weights(tmp_path / "whole/model"))
