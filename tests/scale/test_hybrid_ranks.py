"""Models with recurrent layers, windows or sinks train on two ranks as they do in one process."""

import json

import pytest
import torch

from envhub.cli import main
from tests.scale.launch import Process, free_port, torchrun
from tests.support.runs import MIXED, weights
from tests.support.tiny import tiny_policy

pytestmark = pytest.mark.scale

LORA = ["--model.lora.rank=2"]  # the input of the first layer then has no gradient
RECOMPUTED = ["--model.gradient_checkpointing=true", "--model.kl.weight=0.1"]


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("qwen3_5_text", LORA),
        pytest.param("qwen3_5_text", RECOMPUTED, marks=pytest.mark.thorough),
        pytest.param("gpt_oss", RECOMPUTED, marks=pytest.mark.thorough),
    ],
)
def test_two_ranks_end_with_the_weights_of_one_process(architecture, settings, tmp_path):
    tiny_policy(architecture, initializer_range=0.1).save(tmp_path / "model")

    def command(folder, *flags):
        start = ["fit", f"--config={MIXED}", f"--model.policy={tmp_path / 'model'}"]
        folder = f"--trainer.default_root_dir={tmp_path / folder}"
        return [*start, folder, "--trainer.max_steps=2", *settings, *flags]

    assert main(command("one")) == 0
    strategies = ["ddp", "fsdp", "deepspeed_stage_3"]
    runs = [command(s, f"--trainer.strategy={s}", "--trainer.devices=2") for s in strategies]
    (tmp_path / "runs.json").write_text(json.dumps(runs))
    launcher = [*torchrun(free_port()), "-m", "tests.scale.parts", tmp_path / "runs.json"]
    process = Process(tmp_path / "log", *launcher)
    process.finish()
    assert "prefix tree" not in process.output
    expected = weights(tmp_path / "one/model")
    assert (expected - weights(tmp_path / "model")).abs().max() > 1e-3
    for strategy in strategies:
        found = weights(tmp_path / strategy / "model")
        torch.testing.assert_close(found, expected, atol=2e-5, rtol=0)
