"""What only a GPU can show: FlexAttention's backward pass, and vLLM's GPU runner and sleep."""

import random

import pytest
import torch

from envhub.integrations.transformers.forward.flex import can_flex
from envhub.lightning_modules.packing.tree import PrefixTree
from tests.scale.launch import Process, small_policy
from tests.support.runs import MIXED

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


def test_flex_attention_gives_the_gradient_of_plain_rows():
    model, rng = small_policy().model.cuda(), random.Random(0)
    assert can_flex(model)
    trunk = rng.choices(range(700), k=300)
    tree = PrefixTree.of(
        (*trunk[:kept], *rng.choices(range(700), k=90)) for kept in (300, 300, 280, 5)
    )
    packed = tree.logits(model, [path[-1] for path in tree.paths.values()])
    plain = torch.stack([model(torch.tensor([ids]).cuda()).logits[0, -1] for ids in tree.paths])
    torch.testing.assert_close(packed, plain, atol=1e-2, rtol=0)
    found, expected = (
        torch.autograd.grad(logits.logsumexp(-1).sum(), [*model.parameters()])
        for logits in (packed, plain)
    )
    torch.testing.assert_close(found, expected, atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize(
    "strategy", ["auto", "ddp", "deepspeed_stage_2_offload", "deepspeed_stage_3"]
)
def test_a_preflight_passes_with_colocated_vllm(model, tmp_path, strategy):
    devices = 1 if strategy == "auto" else min(torch.cuda.device_count(), 2)
    output = Process(
        *(tmp_path / "log", "-m", "envhub", "preflight", f"--config={MIXED}"),
        *(f"--model.policy={model}", f"--trainer.default_root_dir={tmp_path}"),
        *("--trainer.accelerator=gpu", "--trainer.precision=bf16-mixed"),
        *(f"--trainer.strategy={strategy}", f"--trainer.devices={devices}"),
        "--model.sampler=envhub.integrations.vllm.VLLMSampler",
    ).finish()
    assert "with FlexAttention" in output
    assert "All checks passed." in output
