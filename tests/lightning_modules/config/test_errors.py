"""A mistake in a config gives one short line that locates it."""

import re

import pytest

from envhub import ConfigError
from envhub.cli import lightning
from envhub.integrations.transformers import Policy
from envhub.lightning_modules import check_config
from tests.support.runs import QUICKSTART


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("--config=nowhere.yaml", "nowhere.yaml"),
        ("--trainer.max_step=3", "max_step"),
        ("--model.agent.histroy=3", "histroy"),
        ("--model.estimator.gama=1", "gama"),
        ("--model.estimator.gamma=2", "gamma must be"),
        ("--model.estimator=nowhere.Mine", "nowhere"),
        ("--model.optimizer.lr=-1", "learning rate"),
        ("--model.epochs=two", "epochs"),
        ("--model.freeze_layers=15", "is a share"),
        ("--model.agent.temperature=0", "temperature"),
        ("--model.policy=./nowhere", "nowhere does not exist"),
        ("--seed_everything=-1", "seed_everything"),
        ("--trainer.val_check_interval=0", "val_check_interval"),
        ("--data.group_size=1", "group_size"),
        ("--model.optimizer.lr=.inf", "model.optimizer makes weights"),
        ("--model.workflow.opponent=random", "model.workflow has settings but no class"),
        ("--model.optimizer=LBFGS", "model.optimizer can't be used"),
        ("--model.kl.reference=./nowhere", "model.kl.reference: the model folder"),
        ("--model.rewards=[]", "rewards is empty"),
        ("--model.estimator={class_path: GAE, init_args: {lam: 2}}", "estimator.lam must be"),
        ("--model.policy={width: 30}", "(valid|policy): policy.width must be"),
        ("--data.env=null", "needs env"),
        ("--checkpoint_every=0", "checkpoint_every"),
        ("--model.estimator.similarity=1", "similarity"),
        ("--model.loss.dual_clip=1", "dual_clip"),
        ("--model.kl.estimator=k1", "kl.estimator"),
        ("--model.kl.wieght=1", "wieght"),
        ("--model.aggregation.mode=constant", "aggregation.max_length"),
        ("--model.allocation.gamma=0.5", "allocation.gamma"),
        ("--model.importance.cap=0.5", "importance.cap"),
        ("--model.mini_batch_size=0", "mini_batch_size"),
        ("--model.lora.rank=0", "lora.rank"),
        ("--model.schedule.floor=2", "schedule.floor"),
        ("--model.replay.capacity=0", "replay.capacity"),
        ("--data.curriculum.low=0.95", "curriculum.low"),
        ("--data.envs={a: {env: envhub/Sokoban-v0}}", "envs takes the place of env"),
        ("--model.estimator={class_path: GAE, init_args: {critic: {lr: -1}}}", "critic.lr"),
        ("--model.estimator={class_path: Stepwise, init_args: {gamma: 1}}", "gamma has no effect"),
        ("--model.filters=[{class_path: VarianceFilter, init_args: {keep: 0}}]", "keep"),
        ("--model.rewards=[{class_path: StepReward, init_args: {value: .nan}}]", "value"),
        ("--data.env=envhub/Shop-v0", "unknown environment"),
        ("--data.env_kwargs.colour=red", "no argument 'colour'"),
        ("--trainer.precision=16-true", "precision"),
        ("--trainer.strategy=ddp_spawn", "trainer.strategy must be auto, ddp"),
        ("--trainer.strategy={class_path: DDPStrategy}", "FSDP or DeepSpeed from envhub"),
        ("--model=lightning.pytorch.demos.boring_classes.BoringModel", "must be RLModule"),
        ("--model.overlap=1", "RemoteVLLMSampler"),
        (
            "--model.sampler={class_path: envhub.integrations.vllm.RemoteVLLMSampler, "
            "init_args: {urls: [gpu1]}}",
            "looks like http",
        ),
        ("--prompt_file=missing.yaml", "can't read prompt_file missing.yaml"),
        ("--trainer.gradient_clip_val=1", "max_grad_norm"),
        ("--trainer.accelerator=tpu", "torch_xla"),
        ("--ckpt_path=nowhere.ckpt", "no checkpoint"),
        (f"--ckpt_path={QUICKSTART}", "can't read the checkpoint"),
    ],
)
def test_a_mistake_gives_one_short_message_and_writes_nothing(
    command, tmp_path, capsys, monkeypatch, override, message
):
    if "ckpt_path" not in override:
        monkeypatch.setattr(Policy, "load", lambda name: pytest.fail("a model was loaded"))
    assert lightning(command(override)) != 0
    [line] = capsys.readouterr().err.strip().splitlines()
    assert re.search(f"^error: .*({message})", line)
    assert len(line) < 500
    assert not (tmp_path / "run").exists()


def test_a_rate_for_no_optimiser_asks_for_its_class(command, capsys):
    flags = ["--model.optimizer=null", "--model.optimizer.lr=1e-5"]
    assert lightning(command(*flags)) != 0
    assert "put --model.optimizer=CLASS first" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("constrain:", "constrained:", "agent.*constrained"),
        ("gamma: 0.95", "gamma: high", "model.estimator.gamma must be a valid number"),
        ("trainer:", "trainers:", "trainers"),
        ("groups: 2", "groups: ${nothing}", "nothing"),
        ("  max_steps", "\tmax_steps", "line"),
    ],
)
def test_a_mistake_in_the_file_is_located(tmp_path, capsys, old, new, message):
    (tmp_path / "run.yaml").write_text(
        re.sub(r"gamma: \S+", "gamma: 0.95", QUICKSTART.read_text()).replace(old, new)
    )
    assert lightning(["fit", "--config", str(tmp_path / "run.yaml")]) == 2
    [line] = capsys.readouterr().err.strip().splitlines()
    assert re.search(message, line)
    assert len(line) < 500


@pytest.mark.parametrize(
    ("key", "value", "problem"),
    [
        ("model.estimator", "grpo", "there is no class named 'grpo'"),
        ("model.agent.reply_format", "tags", "there is no class named 'tags'"),
        ("model.estimator", "statistics.Median", "has no attribute 'Median'"),
    ],
)
def test_a_wrong_class_is_named_once_with_its_key(key, value, problem):
    with pytest.raises(ConfigError) as raised:
        check_config("tiny_grpo", {key: value})
    assert key.rpartition(".")[2] in str(raised.value)
    assert str(raised.value).count(problem) == 1


def test_a_runs_folder_is_told_from_its_model(tmp_path):
    (tmp_path / "model").mkdir()
    with pytest.raises(ConfigError, match=r"not a model folder.*Did you mean .*model\?"):
        check_config("webshop", {"model.policy": tmp_path})
