"""A module that was built in Python is written as a config that builds it again."""

from dataclasses import dataclass
from functools import partial

import torch

from envhub.agents import Agent, Branching, EnvReward, FileMemory, StepReward
from envhub.integrations.transformers import LoRA
from envhub.lightning_modules import (
    GAE,
    GSPO,
    KL,
    CompactFilter,
    Curriculum,
    EnvShare,
    Replay,
    RLModule,
    Stepwise,
    TaskDataModule,
)
from envhub.lightning_modules.config.objects import as_config, is_unsaved, without_secrets
from envhub.lightning_modules.config.sources import Sources
from envhub.lightning_modules.training.training_cli import TrainingCLI


class Subclass(RLModule):
    def __init__(self, *args, note: str = "", **kwargs):
        super().__init__(*args, **kwargs)


@dataclass(frozen=True)
class Keyed(EnvReward):
    api_key: str = ""


def test_the_parser_builds_equal_objects_from_their_config(tmp_path):
    module = Subclass(
        "unused",
        note="mine",
        agent=Agent(memory=FileMemory(str(tmp_path / "memory"))),
        workflow=partial(Branching, at=[1]),
        rewards=[EnvReward(), StepReward(value=-0.5)],
        filters=[CompactFilter()],
        estimator=GAE(lam=0.5),
        loss=GSPO(),
        kl=KL(weight=0.1),
        replay=Replay(),
        lora=LoRA(rank=2),
        optimizer=torch.optim.SGD,
    )
    data = TaskDataModule(envs={"lake": EnvShare("envhub/FrozenLake-v0")}, curriculum=Curriculum())
    config = as_config({"model": module, "data": data})
    assert not is_unsaved(config)
    parsed = TrainingCLI(Sources.of(config, (), {})).resolved_config()
    assert parsed["model"]["init_args"]["workflow"]["init_args"]["at"] == [1]
    for key in ("workflow", "optimizer"):  # the parser adds a partial's defaults
        ours, theirs = (c["model"]["init_args"].pop(key) for c in (config, parsed))
        assert ours["class_path"] == theirs["class_path"]
    assert config == {key: parsed[key] for key in config}


def test_a_stepwise_estimator_is_written_with_its_settings():
    config = as_config(Stepwise("per_step", gamma=0.5))
    assert config["class_path"] == "envhub.lightning_modules.Stepwise"
    assert Stepwise(**config["init_args"]) == Stepwise("per_step", gamma=0.5)


def test_a_lambda_and_a_secret_are_marked_as_unsaved():
    assert as_config({"reward": lambda attempt: 1}) == {"reward": {"unsaved": "<lambda>"}}
    [stored] = without_secrets(as_config([Keyed(api_key="sk-0123456789")]))
    assert stored["init_args"] == {"scale": 1.0, "api_key": {"unsaved": "a secret"}}
