import torch

from envhub.cli import lightning, main
from envhub.integrations.transformers import TransformersSampler
from tests.support.runs import metrics, weights


class StaleSampler(TransformersSampler):
    """Keeps a copy of the first weights, and takes no others."""

    def __init__(self, policy, dtype=None):
        super().__init__(policy, torch.float64)

    def update_weights(self, version):
        self._version = version


def test_stale_weights_stop_the_run_and_fail_the_preflight(command, tmp_path, capsys):
    args = command(f"--model.sampler={__name__}.StaleSampler", "--trainer.precision=32-true")
    assert lightning([*args, "--checkpoint_every=1"]) == 1
    assert "its weights are stale" in capsys.readouterr().err
    assert (tmp_path / "run/checkpoints/last.ckpt").exists()
    assert lightning([*args, "--model.max_sampler_gap=10"]) == 0
    assert metrics(tmp_path / "run")[-1]["train/sampler_gap"] > 0.01
    assert main(["preflight", *args[1:]]) == 1
    assert "the check of the weight sync failed" in capsys.readouterr().err


def test_a_preflight_passes_and_leaves_the_runs_folder_as_it_was(command, tmp_path, capsys):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/metrics.csv").write_text("mine")
    assert main(["preflight", *command("--model.lora.rank=2", "--model.estimator=GAE")[1:]]) == 0
    checks = [line[4:16].strip() for line in capsys.readouterr().out.splitlines()[:-1]]
    assert checks == ["update", "packing", "weight sync", "checkpoint"]
    assert [(path.name, path.read_text()) for path in (tmp_path / "run").iterdir()] == [
        ("metrics.csv", "mine")
    ]


def test_a_checkpoint_is_exported_but_never_over_other_files(lake, tmp_path, capsys):
    assert lightning(lake("--model.lora.rank=2")) == 0
    export = ["export-model", str(tmp_path / "run"), "--output"]
    assert main([*export, str(tmp_path / "out")]) == 0
    assert weights(tmp_path / "out").equal(weights(tmp_path / "run/model"))
    assert main([*export, str(tmp_path)]) == 2
    assert "is in the way" in capsys.readouterr().err
