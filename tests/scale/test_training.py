"""Whole runs, started as users start them."""

import json
import signal
import sys
from pathlib import Path

import pytest
import torch

from envhub.agents import EpisodeStore
from envhub.cli import main
from envhub.integrations.transformers import Policy
from tests.scale.launch import Process, free_port, torchrun
from tests.support.runs import GPU_CONFIGS, MIXED, metrics, summary, weights

pytestmark = pytest.mark.scale

LIGHTNING = Path(sys.executable).with_name("lightning")
COLOCATED = "--model.sampler=envhub.integrations.vllm.VLLMSampler"
ZERO_3 = ["--trainer.strategy=deepspeed_stage_3", "--trainer.devices=2"]
ENDLESS = ["--trainer.max_steps=100000", "--checkpoint_every=1"]


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def fit(model, run):
    return [
        "fit",
        f"--config={MIXED}",
        f"--model.policy={model}",
        f"--trainer.default_root_dir={run}",
    ]


@pytest.fixture
def on_servers(servers):
    urls = json.dumps([server.url for server in servers])
    sampler = "--model.sampler=envhub.integrations.vllm.RemoteVLLMSampler"
    return [sampler, f"--model.sampler.urls={urls}", "--model.sampler.retries=1"]


def done(run):
    return len(metrics(run)) if (run / "metrics.csv").exists() else 0


def column(run, name):
    return [row[name] for row in metrics(run) if name in row]


def test_overlap_on_two_ranks_stays_within_its_lag_and_keeps_the_order_of_tasks(
    fit, run, on_servers, tmp_path
):
    settings = [
        "--trainer.max_steps=6",
        "--trainer.limit_val_batches=1",
        "--trainer.val_check_interval=2",
    ]
    Process(
        tmp_path / "log", LIGHTNING, *fit, *settings, *on_servers, *ZERO_3, "--model.overlap=2"
    ).finish()
    lags = column(run, "train/policy_lag")
    assert (lags[0], len(lags), 1 <= max(lags) <= 2) == (0, 6, True)
    assert 0 < max(column(run, "train/sampler_gap")) < 1e-3
    assert (
        main([*fit, "--trainer.max_steps=6", f"--trainer.default_root_dir={tmp_path / 'plain'}"])
        == 0
    )
    with (
        EpisodeStore(run / "episodes.sqlite") as ahead,
        EpisodeStore(tmp_path / "plain/episodes.sqlite") as plain,
    ):
        assert [e.task for e in ahead.episodes(phase="train")] == [e.task for e in plain.episodes()]
        for step in (2, 4, 6):
            turns = [turn for e in ahead.episodes(phase="val", iteration=step) for turn in e.turns]
            assert {turn.tokens.policy_version for turn in turns} == {step}


def test_weights_reach_both_vllm_samplers_from_fsdps_shards(fit, on_servers, tmp_path):
    fsdp = ["--trainer.strategy=envhub.lightning_modules.FSDP", "--trainer.devices=2"]
    preflight = ["preflight", *fit[1:], *fsdp]
    runs = [
        [*preflight, *on_servers, "--trainer.strategy.tensor_parallel=2", "--model.lora.rank=2"],
        [*preflight, COLOCATED, "--trainer.strategy.pipeline_parallel=2"],
    ]
    (tmp_path / "runs.json").write_text(json.dumps(runs))
    script = ["-m", "tests.scale.parts", tmp_path / "runs.json"]
    output = Process(tmp_path / "log", *torchrun(free_port()), *script).finish()
    assert output.count("ok  weight sync") == output.count("All checks passed.") == 2


def test_a_killed_server_costs_retries_and_the_last_one_a_clear_stop(
    fit, run, servers, on_servers, tmp_path
):
    training = Process(tmp_path / "log", LIGHTNING, *fit, *on_servers, *ENDLESS)
    try:
        for server in reversed(servers):
            goal = done(run) + 3
            training.wait_for(lambda goal=goal: done(run) >= goal)
            server.kill()
    except BaseException:
        training.kill()
        raise
    output = training.finish(status=1)
    assert f"A server is left out: {servers[1].url} failed 2 times" in output
    assert output.splitlines()[-1].startswith("error: no vLLM server is left")
    assert "Traceback" not in output
    assert set(column(run, "train/faults")) == {0}
    goal = done(run) + 1
    assert main([*fit, f"--trainer.max_steps={goal}", "--ckpt_path=last"]) == 0
    assert summary(run)["iterations"] == goal


def test_zero_3_and_vllm_train_stop_resume_and_export(fit, run, model, tmp_path):
    command = [LIGHTNING, *fit, COLOCATED, *ZERO_3, "--model.agent.temperature=0.6"]
    training = Process(tmp_path / "log", *command, ENDLESS[0])
    try:
        training.wait_for(lambda: done(run) >= 2)
    finally:
        training.popen.send_signal(signal.SIGTERM)  # to the first rank alone
    assert "add --ckpt_path last" in training.finish(status=143)

    stopped = done(run)
    Process(
        tmp_path / "log", *command, f"--trainer.max_steps={stopped + 2}", "--ckpt_path=last"
    ).finish()
    assert column(run, "step") == [*range(1, stopped + 3)]
    assert 0 < max(column(run, "train/sampler_gap")) < 1e-3
    assert (weights(run / "model") - weights(model)).abs().max() > 1e-3
    assert main(["export-model", str(run), f"--output={tmp_path / 'export'}"]) == 0
    assert weights(tmp_path / "export").equal(weights(run / "model"))

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
        from vllm import LLM, SamplingParams

        engine = LLM(
            str(run / "model"), dtype="float32", enforce_eager=True, kv_cache_memory_bytes=10**8
        )
        [result] = engine.generate(
            {"prompt_token_ids": [5, 6, 7]}, SamplingParams(max_tokens=1, logprobs=0)
        )
    [(token, found)] = result.outputs[0].logprobs[0].items()
    logits = Policy.load(run / "model").model(torch.tensor([[5, 6, 7]])).logits[0, -1]
    assert found.logprob == pytest.approx(logits.log_softmax(0)[token].item(), abs=1e-3)


@pytest.mark.reference
def test_two_torchrun_nodes_run_each_gpu_config_and_a_preflight(
    model, seeing, roots, reference, tmp_path
):
    games = tmp_path / "games"  # the recorded ones have no train split
    games.mkdir()
    for name in ("train", "valid_seen", "valid_unseen"):
        source = "valid_train" if name == "train" else name
        (games / name).symlink_to(roots / "regenerated/json_2.1.1" / source)

    def policy(config):
        return seeing if "mobile" in config.stem else model

    def on_cpus(verb, config):
        data = games if "alfworld" in config.stem else reference / "webshop/data"
        own = [f"--data.env_kwargs.data_dir={data}", "--data.protocols.paper.tasks=1"]
        if "mobile" in config.stem:  # a random model earns nothing, and leaves only this to learn
            own = [
                "--model.loss.entropy_bonus=0.1",
                "--model.images=null",  # which are settings of Qwen's processor
                "--model.sampler.engine_args.max_model_len=4096",
            ]
        return [
            *(verb, f"--config={config}", f"--model.policy={policy(config)}"),
            *(f"--trainer.default_root_dir={tmp_path / config.stem}", "--trainer.max_steps=1"),
            *("--trainer.accelerator=cpu", "--trainer.devices=1", "--trainer.num_nodes=2"),
            *(*own, "--data.env_kwargs.max_episode_steps=2"),
            *("--data.groups=2", "--data.group_size=2", "--data.val_tasks=2"),
            *("--model.agent.max_tokens=6", "--model.optimizer.lr=1e-3"),
            "--model.sampler.engine_args.kv_cache_memory_bytes=100000000",
        ]

    runs = [on_cpus("fit", config) for config in GPU_CONFIGS] + [
        on_cpus("preflight", GPU_CONFIGS[1])
    ]
    (tmp_path / "runs.json").write_text(json.dumps(runs))
    port, script = free_port(), ["-m", "tests.scale.parts", tmp_path / "runs.json"]
    nodes = [
        Process(tmp_path / f"log{n}", *torchrun(port, nodes=2, node=n), *script) for n in (0, 1)
    ]
    try:
        output, _ = (node.finish() for node in nodes)
    finally:
        nodes[1].kill()
    assert len(GPU_CONFIGS) == 6
    for config in GPU_CONFIGS:
        run = tmp_path / config.stem
        assert summary(run)["val_after"]["episodes"] == 2
        if "mobile" not in config.stem:
            assert summary(run)["val_after"]["protocols"]["paper"]["episodes"] == 1
        assert column(run, "train/grad_norm")[0] > 0
        assert (
            weights(run / "model").float() - weights(policy(config)).bfloat16()
        ).abs().max() > 1e-4
    assert (output.count("\nok  "), "All checks passed." in output) == (4, True)


def test_slurms_variables_are_enough_to_train_on_two_nodes(fit, run, tmp_path):
    """No SLURM runs here: the two tasks get the variables that `srun` would give them."""
    job = {"SLURM_NTASKS": "2", "SLURM_JOB_NAME": "test", "SLURM_JOB_ID": "1", "SLURM_LOCALID": "0"}
    job |= {
        "SLURM_NTASKS_PER_NODE": "1",
        "SLURM_NODELIST": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
    }
    command = [LIGHTNING, *fit, "--trainer.num_nodes=2", "--trainer.max_steps=1"]
    tasks = [
        Process(tmp_path / f"log{n}", *command, **job, SLURM_PROCID=n, SLURM_NODEID=n) for n in "01"
    ]
    try:
        outputs = [task.finish() for task in tasks]
    finally:
        tasks[1].kill()
    assert ["Model saved" in output for output in outputs] == [True, False]
    assert column(run, "groups/trained") == [2]
