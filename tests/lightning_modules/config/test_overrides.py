"""Our corrections to jsonargparse: adding to a list, changing a class, and nested nulls."""

import pytest
import yaml

from envhub import ConfigError
from envhub.lightning_modules import GSPO
from envhub.lightning_modules.config.sources import Sources
from envhub.lightning_modules.training.training_cli import TrainingCLI

STEP, FORMAT = {"class_path": "StepReward"}, {"class_path": "FormatReward"}


@pytest.fixture
def parse(tmp_path):
    """The settings that come of flags, and of files with the model's settings, in that order."""

    def parse(*overrides, first=None):
        model = {"class_path": "RLModule", "init_args": {"policy": "unused", **(first or {})}}
        args = []
        for number, given in enumerate([{"model": model}, *overrides]):
            if isinstance(given, dict):
                (path := tmp_path / f"{number}.yaml").write_text(yaml.safe_dump(given))
                given = f"--config={path}"
            args.append(given)
        args += ["--data.env=envhub/FrozenLake-v0", f"--trainer.default_root_dir={tmp_path}"]
        return TrainingCLI(Sources(args)).config

    return parse


@pytest.mark.parametrize(
    ("first", "overrides", "expected"),
    [
        ({}, ["--model.rewards+=StepReward", "--model.rewards+=FormatReward"], "Env Step Format"),
        ({"rewards": None}, ["--model.rewards+=[StepReward]"], "Env Step"),
        ({"rewards+": [STEP]}, [], "Env Step"),
        ({"rewards": None, "rewards+": [STEP]}, [], "Env Step"),
        ({}, [{"model": {"init_args": {"rewards+": [STEP]}}}], "Env Step"),
        ({"rewards": [FORMAT]}, [{"model": {"init_args": {"rewards+": [STEP]}}}], "Format Step"),
        ({"rewards": [FORMAT], "rewards+": [STEP]}, [], "Format Step"),
        ({"rewards": [FORMAT]}, ["--model.rewards+=StepReward"], "Format Step"),
        ({"rewards": []}, ["--model.rewards+=StepReward"], "Step"),
    ],
)
def test_a_further_reward_keeps_the_others(parse, first, overrides, expected):
    rewards = parse(*overrides, first=first).model.init_args.rewards
    names = [reward.class_path.rpartition(".")[2] for reward in rewards]
    assert names == [f"{name}Reward" for name in expected.split()]


def test_other_lists_keep_their_defaults(parse, tmp_path):
    memory = {"class_path": "FileMemory", "init_args": {"path": str(tmp_path / "memory")}}
    memory["init_args"]["splits+"] = ["val"]
    config = parse(
        *("--model.rewards+=StepReward", "--model.rewards.value=-1", "--data.val_split+=test"),
        *("--model.workflow=envhub.agents.Branching", "--model.workflow.at+=6"),
        *("--model.filters+=CompactFilter", "--model.filters.reasons+=length"),
        first={"agent": {"memory": memory}},
    )
    model = config.model.init_args
    assert model.rewards[1].init_args.value == -1
    assert config.data.init_args.val_split == ["val", "test"]
    assert model.workflow.init_args.at == [2, 4, 6]
    assert model.agent.memory.init_args.splits == ["train", "val"]
    assert {*model.filters[0].init_args.reasons} == {"turn_limit", "prompt_limit", "length"}


def test_callbacks_are_joined_but_not_the_keys_of_a_users_mapping(parse):
    rates, summary = {"class_path": "LearningRateMonitor"}, {"class_path": "ModelSummary"}
    grades = {"A": 4.0, "A+": 4.3}
    data = {"class_path": "TaskDataModule", "init_args": {"env_kwargs": grades}}
    config = parse({"trainer": {"callbacks": [rates], "callbacks+": [summary]}, "data": data})
    names = [callback.class_path.rpartition(".")[2] for callback in config.trainer.callbacks]
    assert names == ["LearningRateMonitor", "ModelSummary"]
    assert config.data.init_args.env_kwargs == grades


def test_a_default_that_is_no_list_is_not_silently_replaced(parse):
    with pytest.raises(ConfigError, match="every linear layer: give modules in full"):
        parse("--model.lora.modules+=lm_head")
    with pytest.raises(ConfigError, match="give val_split in full"):
        parse("--data.envs={lake: {env: envhub/FrozenLake-v0, val_split+: [test]}}")
    lora = parse(
        "--model.lora.modules=[q_proj]", "--model.lora.modules+=v_proj"
    ).model.init_args.lora
    assert lora.modules == ["q_proj", "v_proj"]


def test_a_new_class_keeps_none_of_the_old_ones_settings(parse):
    loss = {"class_path": "ClippedLoss", "init_args": {"clip_low": 0.5}}
    config = parse("--model.loss=GSPO", first={"loss": loss})
    assert config.model.init_args.loss.init_args.clip_low == GSPO().clip_low


def test_a_null_inside_a_flags_value_stays_null(parse):
    config = parse("--model.kl={weight: 0.5, reference: null}")
    assert config.model.init_args.kl.reference is None
