"""`envhub preflight --estimate` on models of full size, of which only `config.json` is here."""

import json
import re
from functools import partial

import pytest
import torch
import yaml

from envhub.cli import main
from envhub.errors import ConfigError, ModelError
from envhub.integrations.transformers import LoRA
from envhub.integrations.vllm import RemoteVLLMSampler
from envhub.lightning_modules import FSDP, RLModule, estimate_memory
from envhub.lightning_modules.memory.passes.layer_trace import trace_layers
from envhub.lightning_modules.memory.plan import GIB
from tests.support.model_sizes import WEIGHTS, config_folder
from tests.support.runs import GPU_CONFIGS, TINY
from tests.support.tiny import ARCHITECTURES, tiny_policy

SMALL = "Qwen/Qwen2.5-1.5B-Instruct"
LARGE = "Qwen/Qwen2.5-7B-Instruct"


@pytest.fixture
def policy(tmp_path):
    return partial(config_folder, parent=tmp_path)


@pytest.mark.parametrize("path", GPU_CONFIGS, ids=lambda path: path.stem)
def test_a_shipped_config_fits_the_gpus_that_it_names(path, policy):
    text = path.read_text()
    name = yaml.safe_load(text)["model"]["init_args"]["policy"]
    gpus, gigabytes = map(int, re.search(r"for (\d+) GPUs of (\d+) GB", text).groups())
    estimate = estimate_memory(path, {"model.policy": policy(name)}, gpu_memory=gigabytes - 1)
    assert estimate.fits
    assert estimate.ranks == gpus * (2 if "two_nodes" in path.stem else 1)
    assert estimate.weights == WEIGHTS[name]


def test_a_run_that_does_not_fit_fails_and_names_flags_with_which_it_fits(policy, tmp_path, capsys):
    args = ["preflight", "--estimate", "--gpu-memory", "80", "--config", str(TINY)]
    args += [f"--model.policy={policy(LARGE)}", "--trainer.devices=8", "--trainer.accelerator=gpu"]
    args += ["--model.sampler=envhub.integrations.vllm.VLLMSampler", "--model.kl.weight=0.1"]
    args += [f"--trainer.default_root_dir={tmp_path / 'run'}"]
    assert main(args) == 1
    report, flags = capsys.readouterr().out.split("It should fit with:")
    assert re.search(r"\nweights +28\.4 .*\nreference +28\.4 ", report, re.DOTALL)
    assert "A checkpoint takes 85.1 GiB in one file, and 170.2 GiB while" in report
    assert flags.split()[::2] == ["--model.gradient_checkpointing", "--trainer.strategy"]
    assert main([*args, *flags.split()]) == 0
    assert "It should fit, with" in capsys.readouterr().out
    assert not (tmp_path / "run").exists()


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("config", "overrides", "gpu_memory", "keys"),
    [
        ("alfworld_7b", {"trainer.devices": 4}, 70, ["gpu_memory_utilization"]),
        ("alfworld_7b", {"model.sampler.engine_args.gpu_memory_utilization": 0.1}, 80, ["util"]),
        ("alfworld_7b", {"trainer.strategy": "ddp"}, 80, ["trainer.strategy"]),
        ("alfworld_7b", {"trainer.devices": 1, "trainer.strategy": "auto"}, 80, ["strategy"]),
        ("sft", {}, 48, ["gradient_checkpointing", "trainer.strategy"]),
        ("dpo", {"trainer.devices": 8, "trainer.precision": "16-mixed"}, 24, ["max_tokens"]),
    ],
)
def test_the_changes_make_a_run_fit(config, overrides, gpu_memory, keys, policy):
    overrides = overrides | {"model.policy": policy(LARGE)}
    estimate = estimate_memory(config, overrides, gpu_memory=gpu_memory)
    assert not estimate.fits
    assert [key for key in keys if key not in " ".join(estimate.changes)] == []
    changed = estimate_memory(config, overrides | estimate.changes, gpu_memory=gpu_memory)
    assert changed.fits
    assert changed.phases == estimate.changed.phases


@pytest.mark.thorough
@pytest.mark.parametrize(("gpu_memory", "key"), [(40, "trainer.strategy"), (24, "model.lora.rank")])
def test_offload_is_not_proposed_where_it_is_needless(gpu_memory, key, policy):
    estimate = estimate_memory(
        "alfworld_7b", {"model.policy": policy(LARGE)}, gpu_memory=gpu_memory
    )
    assert key in estimate.changes
    assert (estimate.changed.fits, estimate.changed.offloaded) == (True, 0)


@pytest.mark.thorough
def test_no_change_is_named_where_none_would_do(policy, capsys):
    estimate = estimate_memory("alfworld_7b", {"model.policy": policy(LARGE)}, gpu_memory=8)
    assert (estimate.fits, estimate.changes) == (False, {})
    assert "or a lower --model.agent.max_prompt_tokens" in " ".join(capsys.readouterr().out.split())


def test_vllms_cache_is_counted_in_tokens_and_must_hold_one_context(policy):
    token = 2 * 28 * 2 * 128 * 2  # keys and values, layers, heads, head size, bytes
    engine = {"max_model_len": 4096, "kv_cache_memory_bytes": 4095 * token}
    overrides = {"model.policy": policy(SMALL), "model.sampler.engine_args": engine}
    estimate = estimate_memory("alfworld_1.5b", overrides)
    assert (estimate.cache_tokens, estimate.fits) == (4095, False)
    assert estimate.peak < 80 * GIB


def test_dpo_has_a_reference_and_needs_no_dataset():
    small = {"model.policy": {"layers": 1}, "model.max_tokens": 300, "model.pack_tokens": 100}
    estimate = estimate_memory("dpo", small)
    step = estimate.phases["step"]
    assert (estimate.longest, estimate.pack_tokens) == (300, 384)
    assert step["reference"] == step["gradients"] == step["optimizer"] / 2 == 4 * estimate.weights


def test_objects_may_stand_for_the_config(policy):
    sampler = partial(RemoteVLLMSampler, urls=["http://127.0.0.1:8000"])
    module = RLModule(str(policy(SMALL)), sampler=sampler, freeze_layers=0.5)
    trainer = {"devices": 4, "strategy": FSDP(replicas=2)}
    estimate = estimate_memory(model=module, trainer=trainer)
    assert estimate.phases["rollouts"].keys() == {"weights", "optimizer", "reserve"}
    assert estimate.phases["rollouts"]["weights"] == 4 * WEIGHTS[SMALL] / 2
    assert (estimate.longest, estimate.checkpoint_files) == (32_768, 4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--gpu-memory=80"], "add --estimate"),
        (["--estimate", "--gpu-memory=80GB"], "--gpu-memory: invalid float"),
        (["--estimate", "--gpu-memory=nan"], "gpu_memory"),
        (["--estimate", "--trainer.devices=auto"], "as in --trainer.devices 8"),
        (["--estimate", "--gpu-memory=81920"], "is in GiB"),
        (["--trainer.strategy=fsdp", "--trainer.strategy.replicas=2"], "DDP, FSDP or DeepSpeed"),
        (["--estimate", "--trainer.strategy=FSDP", "--trainer.strategy.replicas=2"], "strategy"),
    ],
)
def test_wrong_flags_are_named(flags, message, capsys):
    assert main(["preflight", f"--config={TINY}", *flags]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        ({"trainer.strategy": FSDP(replicas=3)}, ConfigError, "a multiple of 3 ranks"),
        ({"trainer.strategy": FSDP(tensor_parallel=8)}, ConfigError, "the 4 key-value heads"),
        ({"trainer.precision": "16-mixed"}, ConfigError, "not DeepSpeed"),
        ({"model.optimizer": "torch.optim.Adafactor"}, ConfigError, "needs whole matrices"),
        ({"model.sampler.engine_args.gpu_memory_utilization": 50}, ConfigError, "utilization"),
        ({"model.policy": "???"}, ConfigError, "model.policy is required"),
    ],
)
def test_what_fit_would_refuse_is_refused(overrides, error, message, policy):
    with pytest.raises(error, match=message):
        estimate_memory("alfworld_7b", {"model.policy": policy(LARGE)} | overrides)


@pytest.mark.thorough
@pytest.mark.parametrize("text", ["{", json.dumps({"model_type": "t5"})])
def test_a_config_json_of_no_language_model_is_named(text, tmp_path):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(ModelError, match=re.escape(str(tmp_path))):
        estimate_memory("sft", {"model.policy": tmp_path})


@pytest.mark.thorough
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_architecture_runs_without_data(architecture):
    model = tiny_policy(architecture).model.to("meta")
    if architecture == "qwen2":
        LoRA().attach(model)
    layers = trace_layers(model, 128, 128, torch.bfloat16, has_backward=True)
    assert len(layers) == model.config.num_hidden_layers
    assert all(128 * 32 * 4 < layer.kept < layer.peak for layer in layers)
