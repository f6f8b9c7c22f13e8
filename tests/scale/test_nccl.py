"""Weight transfer by NCCL, and its failures. All of it is real but the communicator."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from envhub import ModelError
from envhub.agents import Request
from envhub.integrations.transformers import LoRA, Policy
from envhub.integrations.vllm import internals
from envhub.integrations.vllm.access import find_token
from envhub.integrations.vllm.remote import weight_sender
from tests.scale import socket_nccl
from tests.scale.launch import Process, free_port, torchrun
from tests.scale.sampling import LONG, assert_follows_an_update, largest_gap, remote, sample, train
from tests.scale.socket_nccl import SocketGroup
from tests.support.runs import MIXED, ROOT, metrics

pytestmark = pytest.mark.scale

REQUESTS = [Request(messages=LONG, max_tokens=6, seed=seed) for seed in range(2)]
FALLS_BACK = "gets its weights over HTTP from now on"


@pytest.fixture(autouse=True)
def _trainer_with_a_gpu(monkeypatch):
    socket_nccl.install_in_trainer(monkeypatch.setattr)
    monkeypatch.setattr(weight_sender, "_PART_BYTES", 30_000)


@pytest.fixture
def policy(model):
    return Policy.load(model)


@pytest.fixture
def broadcasts(monkeypatch):
    """The trainer's broadcasts so far."""
    sent = []
    broadcast = SocketGroup.broadcast

    def counted(group, tensor, **options):
        sent.append(tensor)
        broadcast(group, tensor, **options)

    monkeypatch.setattr(SocketGroup, "broadcast", counted)
    return sent


def stop_after_a_query_weight(policy, monkeypatch, error):
    """End the weights early, inside a layer that vLLM fuses from queries, keys and values."""
    weights = list(policy.merged_weights(torch.float32))
    count = 1 + next(n for n, (name, _) in enumerate(weights) if "q_proj" in name)

    def broken(dtype):
        yield from ((name, weight + 1) for name, weight in weights[:count])
        yield from error()

    monkeypatch.setattr(weight_sender, "_PART_BYTES", 1)
    monkeypatch.setattr(policy, "merged_weights", broken)


@pytest.mark.parametrize("lora", [False, True])
def test_each_server_gets_the_weights_in_the_way_that_it_can(
    policy, servers, broadcasts, caplog, lora
):
    count = len([*policy.model.parameters()])
    if lora:
        policy.add_adapters(LoRA(rank=2))
    sampler = remote(policy, *servers)
    assert_follows_an_update(policy, sampler, REQUESTS, 1)
    assert len(broadcasts) == 2 * count
    assert "HTTP from now on" not in caplog.text
    assert "left out" not in caplog.text
    sampler.close()


def test_http_can_be_chosen(policy, servers, broadcasts):
    assert_follows_an_update(
        policy, remote(policy, servers[1], weight_transfer="http"), REQUESTS, 1
    )
    assert broadcasts == []


def test_a_trainer_that_cannot_load_nccl_uses_http(policy, servers, monkeypatch, caplog):
    def missing():
        raise OSError("libnccl.so.2: cannot open shared object file")

    monkeypatch.setattr(internals, "new_nccl_id", missing)
    assert_follows_an_update(policy, remote(policy, servers[1]), REQUESTS, 1)
    assert caplog.text.count(FALLS_BACK) == 1
    assert "libnccl.so.2" in caplog.text


def test_a_server_that_has_left_the_group_gets_http(policy, servers, caplog):
    sampler = remote(policy, servers[1])
    remote(policy, servers[1])  # after which it knows as little of the first run as after a restart
    train(policy)
    sampler.update_weights(1)
    assert largest_gap(policy, sample(sampler, *REQUESTS)) < 1e-3
    assert "was it restarted?" in caplog.text


def test_a_broadcast_that_hangs_is_made_up_for_over_http_while_requests_wait(
    policy, servers, monkeypatch, caplog
):
    sampler = remote(policy, servers[1])
    sample(sampler, *REQUESTS)
    monkeypatch.setattr(sampler._sender.links[servers[1].url], "_seconds", 2)
    calls = itertools.count()
    broadcast = SocketGroup.broadcast
    released = threading.Event()
    waiting = []

    def hanging(group, tensor, **options):
        if next(calls) < 2:
            return broadcast(group, tensor, **options)
        waiting.append(pool.submit(sample, sampler, *REQUESTS))  # as rollouts do under `overlap`
        released.wait()
        raise RuntimeError("aborted")

    monkeypatch.setattr(SocketGroup, "broadcast", hanging)
    train(policy)
    with ThreadPoolExecutor(1) as pool:
        sampler.update_weights(1)
        released.set()
    assert FALLS_BACK in caplog.text
    assert largest_gap(policy, waiting[0].result()) < 1e-3


def crash():
    raise KeyboardInterrupt


def unknown_weight():
    return [("no.such.weight", torch.zeros(1))]


@pytest.mark.parametrize(
    ("transfer", "failure", "error"),
    [
        ("auto", crash, KeyboardInterrupt),
        ("auto", unknown_weight, ModelError),
        ("http", unknown_weight, ModelError),
    ],
)
def test_a_server_with_half_of_the_weights_samples_nothing_until_it_has_all(
    model, policy, servers, monkeypatch, transfer, failure, error
):
    server = servers[1]
    sampler = remote(policy, server, weight_transfer=transfer, retries=0)
    sample(sampler, *REQUESTS)
    stop_after_a_query_weight(policy, monkeypatch, failure)
    with pytest.raises(error):
        sampler.update_weights(1)
    answer = server.call("POST", "/v1/completions", json={"prompt": [1]})
    assert (answer.status_code, "incomplete" in answer.text) == (409, True)

    resumed = Policy.load(model)
    train(resumed)
    sampler = remote(resumed, server, weight_transfer=transfer)
    assert largest_gap(resumed, sample(sampler, *REQUESTS)) < 1e-3


_FAILING_TRAINER = """
import itertools, sys
from envhub.cli import main
from tests.scale import socket_nccl

socket_nccl.install_in_trainer(setattr)
calls, broadcast = itertools.count(), socket_nccl.SocketGroup.broadcast

def failing(*args, **options):
    if next(calls) == 50:
        raise RuntimeError("NCCL error: unhandled system error")
    broadcast(*args, **options)

socket_nccl.SocketGroup.broadcast = failing
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.thorough
def test_sharded_ranks_stay_in_step_when_nccl_fails_and_save_no_token(model, servers, tmp_path):
    (tmp_path / "train.py").write_text(_FAILING_TRAINER)
    run = tmp_path / "run"
    output = Process(
        *(tmp_path / "log", *torchrun(free_port()), tmp_path / "train.py", "fit"),
        *(f"--config={MIXED}", f"--model.policy={model}", f"--trainer.default_root_dir={run}"),
        *("--trainer.max_steps=4", "--trainer.devices=2", "--trainer.strategy=deepspeed_stage_3"),
        "--model.sampler=envhub.integrations.vllm.RemoteVLLMSampler",
        f"--model.sampler.urls={json.dumps([server.url for server in servers])}",
        *("--model.sampler.timeout=60", "--model.overlap=1"),
        PYTHONPATH=str(ROOT),
    ).finish()
    assert output.count(f"{servers[1].url} {FALLS_BACK}") == 1
    assert "unhandled system error" in output
    assert "left out" not in output
    gaps = [row["train/sampler_gap"] for row in metrics(run) if "train/sampler_gap" in row]
    assert (len(gaps), max(gaps) < 1e-3) == (4, True)
    secret = find_token().secret.encode()
    files = filter(Path.is_file, tmp_path.rglob("*"))
    assert not [file for file in files if secret in file.read_bytes()]
