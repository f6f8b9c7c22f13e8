"""What only a GPU can show: FlexAttention's backward pass, vLLM's GPU runner, sleep and NCCL."""

import os
import random
from contextlib import closing

import pytest
import torch

from envhub.agents import Request
from envhub.integrations.transformers import Policy
from envhub.integrations.transformers.forward.flex import can_flex
from envhub.lightning_modules.packing.tree import PrefixTree
from tests.scale.launch import Process, Server, small_policy
from tests.scale.sampling import LONG, largest_gap, remote, sample, train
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


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="NCCL needs a GPU for each side")
def test_weights_reach_a_server_by_nccl_and_a_restarted_one_by_http(model, tmp_path, caplog):
    second_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")[1]
    policy = Policy.load(model)
    policy.model.cuda()
    request = Request(messages=LONG, max_tokens=10)

    def assert_gets_new_weights(version, earlier):
        train(policy)
        sampler.update_weights(version)
        replies = sample(sampler, request)
        policy.model.cpu()
        assert largest_gap(policy, earlier) > 0.1
        assert largest_gap(policy, replies) < 0.05
        policy.model.cuda()
        return replies

    server = Server(model, tmp_path / "first", CUDA_VISIBLE_DEVICES=second_gpu)
    try:
        with closing(remote(policy, server.wait_until_ready())) as sampler:
            replies = assert_gets_new_weights(1, sample(sampler, request))
            assert "over HTTP" not in caplog.text
            server.kill()
            port = server.port
            server = Server(model, tmp_path / "second", port=port, CUDA_VISIBLE_DEVICES=second_gpu)
            server.wait_until_ready()
            assert_gets_new_weights(2, replies)
            assert "over HTTP from now on" in caplog.text
    finally:
        server.kill()
