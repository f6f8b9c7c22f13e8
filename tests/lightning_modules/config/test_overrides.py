"""Our corrections to jsonargparse: adding to a list, changing a class, and nested nulls."""

import json

import pytest
import yaml

from envhub import ConfigError
from envhub.agents import RewrittenMemory
from envhub.lightning_modules import GSPO
from envhub.lightning_modules.config.sources import Sources
from envhub.lightning_modules.training.training_cli import TrainingCLI
from tests.support.runs import MIXED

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


LAKE = {"env": "envhub/FrozenLake-v0", "env_kwargs": {"size": 6, "judge": {"model": "a"}}}


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ({"env_kwargs": {"slip": 0.1}}, {"size": 6, "judge": {"model": "a"}, "slip": 0.1}),
        (LAKE | {"env_kwargs": {"judge": {"n": 2}}}, {"size": 6, "judge": {"model": "a", "n": 2}}),
        ({"env_kwargs": {"size": 8, "judge": None}}, {"size": 8, "judge": None}),
        ({"env_kwargs": {"judge": {}}}, {"size": 6, "judge": {}}),
        ({"env_kwargs": {}}, {}),
        ({"env": "envhub/Sokoban-v0", "env_kwargs": {"boxes": 2}}, {"boxes": 2}),
    ],
)
def test_a_later_file_changes_only_its_own_keys_of_a_mapping(parse, later, expected):
    config = parse({"data": {"init_args": LAKE}}, {"data": {"init_args": later}})
    assert config.data.init_args.env_kwargs == expected


def test_a_later_file_changes_one_of_several_environments():
    change = {"data": {"init_args": {"envs": {"lake": {"env_kwargs": {"slip": 0.1}}}}}}
    first = [f"--config={MIXED}", "--model.policy=unused"]
    before, after = (
        TrainingCLI(Sources(flags)).resolved_config()["data"]["init_args"]
        for flags in (first, [*first, f"--config={json.dumps(change)}"])
    )
    before["envs"]["lake"]["env_kwargs"]["slip"] = 0.1
    assert after == before


class Notes(RewrittenMemory):
    def __init__(self, settings: dict[str, int]):
        super().__init__()


class OtherNotes(Notes):
    pass


def test_a_mapping_is_replaced_by_a_flag_and_with_its_class(parse):
    config = parse({"data": {"init_args": LAKE}}, "--data.env_kwargs={slip: 0.1}")
    assert config.data.init_args.env_kwargs == {"slip": 0.1}

    def agent(name, **settings):
        memory = {"class_path": f"{__name__}.{name}", "init_args": {"settings": settings}}
        return {"model": {"init_args": {"agent": {"memory": memory}}}}

    for name, expected in ("Notes", {"a": 1, "b": 2}), ("OtherNotes", {"b": 2}):
        config = parse(agent("Notes", a=1), agent(name, b=2))
        assert config.model.init_args.agent.memory.init_args.settings == expected
