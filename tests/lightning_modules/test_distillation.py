"""Distillation, and its neighbor the KL penalty, through `lightning fit`."""

import shutil
import socket

import pytest
import yaml

from envhub import ConfigError
from envhub.agents import Agent, Window
from envhub.agents.prompting.play_settings import PlaySettings
from envhub.cli import lightning
from envhub.integrations.transformers import Policy, RandomModel
from envhub.lightning_modules import (
    GAE,
    KL,
    Filter,
    RLModule,
    Teacher,
    estimate_memory,
    export_model,
    fit,
    validate,
)
from envhub.lightning_modules.config.sources import Sources
from envhub.lightning_modules.models.inherited import prompt_differences
from envhub.lightning_modules.training.training_cli import TrainingCLI
from tests.support.runs import TINY, metrics, weights

WORDS = yaml.safe_load(TINY.read_text())["model"]["init_args"]["policy"]["words"]
NO_REWARD = ["--data.env_kwargs.max_episode_steps=1", "--trainer.limit_val_batches=0"]
NO_REWARD += ["--model.loss.entropy_bonus=0", "--model.schedule.warmup=0"]
NO_REWARD += ["--model.optimizer.lr=3e-3"]
PURE = ["--model.teacher.reward_weight=0", "--data.group_size=1"]
RESUME = ["--trainer.max_steps=3", "--ckpt_path=last"]


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    """A model of another size than the tiny config's, with decided opinions."""
    folder = tmp_path_factory.mktemp("teacher") / "model"
    policy = RandomModel(words=WORDS, layers=1, width=32).build(seed=5)
    policy.model.lm_head.weight.data *= 30
    policy.save(folder)
    return folder


def test_a_student_moves_towards_its_teacher_without_any_reward(lake, tmp_path, teacher, caplog):
    flags = [f"--model.teacher={teacher}", *PURE, *NO_REWARD, "--model.kl.weight=0.01"]
    assert lightning(lake(*flags, "--data.groups=32", "--trainer.max_steps=12")) == 0
    rows = [row for row in metrics(tmp_path / "run") if "train/loss" in row]
    assert {(r["train/reward"], r["train/no_signal"], r["groups/trained"]) for r in rows} == {
        (0, 0, 32)
    }
    assert rows[-1]["train/teacher_kl"] < rows[0]["train/teacher_kl"] / 3
    assert rows[-1]["train/kl"] > 0.1
    assert "same reward" not in caplog.text


@pytest.mark.heavy
def test_a_kl_loss_trains_without_any_reward_and_without_a_warning(lake, tmp_path, teacher, caplog):
    flags = [f"--model.kl.reference={teacher}", "--model.kl.weight=1", "--model.kl.estimator=k2"]
    flags += ["--model.rewards=[{class_path: EnvReward, init_args: {scale: 0}}]"]
    assert lightning(lake(*flags, *NO_REWARD, "--data.groups=8", "--trainer.max_steps=12")) == 0
    rows = [row for row in metrics(tmp_path / "run") if "train/loss" in row]
    assert {row["train/reward"] for row in rows} == {0}
    assert rows[-1]["train/kl"] < rows[0]["train/kl"] / 2
    assert "same reward" not in caplog.text


@pytest.mark.parametrize(
    ("kl", "warning"),
    [
        (None, "there is nothing to learn from"),
        (KL(weight=0, reference="a/b"), "there is nothing to learn from"),
        (KL(), "the KL penalty only holds the policy in place"),
        (KL(reference="my/policy"), "the KL penalty only holds the policy in place"),
        (KL(reference="a/b"), None),
    ],
)
def test_what_a_run_with_equal_rewards_is_told(kl, warning):
    assert RLModule("my/policy", kl=kl)._algorithm.without_signal == warning


def test_kl_in_the_reward_points_to_the_teacher(caplog):
    kl = KL(term="reward", reference="a/b")
    RLModule("my/policy", kl=kl, estimator=GAE())
    assert "one advantage" not in caplog.text
    RLModule("my/policy", kl=kl)
    assert "one advantage. To distill a/b token by token, set model.teacher" in caplog.text


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--model.teacher=a/b", "--model.teacher.weight=2"], Teacher("a/b", weight=2)),
        (["--model.teacher.weight=2", "--model.teacher=a/b"], Teacher("a/b", weight=2)),
        (["--model.teacher=a/b", "--model.teacher=http://h:1"], Teacher(url="http://h:1")),
        (["--model.teacher={url: 'http://h:1'}", "--model.teacher=a/b"], Teacher("a/b")),
        (["--model.teacher=a/b", "--model.teacher=null"], None),
    ],
)
def test_a_teachers_name_and_its_settings_combine(flags, expected):
    assert TrainingCLI(Sources([f"--config={TINY}", *flags])).model._spec.teacher == expected


def test_weights_that_leave_a_part_without_effect_are_refused():
    idle = Teacher("a/b", weight=0, reward_weight=0)
    RLModule("my/policy", teacher=idle, kl=KL(reference="a/b"))
    with pytest.raises(ConfigError, match="both 0"):
        RLModule("my/policy", teacher=idle)
    with pytest.raises(ConfigError, match="reward has no effect"):
        RLModule("my/policy", teacher=Teacher("a/b", reward_weight=0), kl=KL(term="reward"))


def test_only_settings_that_change_a_prompt_count_as_differences(tmp_path):
    assert prompt_differences(Agent(history=1), str(tmp_path)) == []
    saved = PlaySettings(agent={"history": 2, "temperature": 0.5, "system_prompt": "Go."})
    (tmp_path / "envhub.json").write_text(saved.to_json())
    assert prompt_differences(Agent(memory=Window(2), system_prompt="Go."), str(tmp_path)) == []
    assert prompt_differences(Agent(), str(tmp_path)) == ["system_prompt", "memory"]


@pytest.mark.heavy
def test_a_module_loads_its_teacher_to_fit_and_warns_of_other_prompts(tmp_path, teacher, caplog):
    own = shutil.copytree(teacher, tmp_path / "teacher")
    (own / "envhub.json").write_text(PlaySettings(agent={"turn_prompt": "?"}).to_json())
    agent = Agent(constrain=True)
    module = RLModule(RandomModel(words=WORDS, layers=1, width=32), agent=agent, teacher=str(own))
    small = {"data.groups": 1, "data.val_tasks": 1, "data.env_kwargs.max_episode_steps": 1}
    trainer = {"default_root_dir": str(tmp_path / "run"), "max_steps": 1, "accelerator": "cpu"}
    validate(TINY, small, model=module, trainer=trainer)
    assert module.models.teacher is None
    fit(TINY, small, model=module, trainer=trainer)
    assert any(row.get("train/teacher_kl") for row in metrics(tmp_path / "run"))
    assert caplog.text.count("was trained with another agent.turn_prompt. It") == 1


def test_in_python_a_name_stands_for_a_teacher():
    assert RLModule("my/policy", teacher="a/b")._spec.teacher == Teacher("a/b")


class Choosy(Filter):
    def __call__(self, groups):
        return groups[99]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model.teacher=./nowhere"], "model.teacher: the model folder nowhere does not exist"),
        (["--model.teacher.weight=2"], "teacher needs a model, or the url"),
        (["--model.teacher=policy", "--data.group_size=1"], "set model.teacher.reward_weight to 0"),
        (["--model.teacher=http://me:hunter2@127.0.0.1:1"], "takes no login"),
        (
            ["--model.teacher=http://127.0.0.1:1", "--model.teacher.api_key_env=sk-hunter2"],
            "teacher.api_key_env names a variable, which is not set",
        ),
        (
            [
                *("--model.teacher=http://127.0.0.1:1", "--model.agent.constrain=false"),
                "--model.agent.temperature=0.7",
            ],
            "scores free replies at temperature 1, not 0.7",
        ),
    ],
)
@pytest.mark.heavy
def test_a_teacher_that_cannot_work_is_refused_before_anything_is_written(
    lake, tmp_path, capsys, flags, message
):
    assert lightning(lake(*flags)) == 2
    error = capsys.readouterr().err
    assert message in error
    assert "hunter2" not in error
    assert not (tmp_path / "run/config.yaml").exists()


@pytest.mark.heavy
def test_a_server_that_is_down_stops_the_run_before_it_plays(lake, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("envhub.lightning_modules.models.served_teacher._RETRIES", 0)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        assert lightning(lake(f"--model.teacher={url}")) == 1
    assert f"the teacher's server {url} failed" in capsys.readouterr().err
    assert not (tmp_path / "run/episodes.sqlite").exists()


@pytest.mark.heavy
def test_an_error_in_a_filter_names_it(lake, capsys):
    assert lightning(lake(f"--model.filters=[{__name__}.Choosy]", *NO_REWARD)) == 1
    error = capsys.readouterr().err
    assert "the filter Choosy raised IndexError" in error
    assert "return groups[99]" in error


@pytest.mark.heavy
def test_a_run_resumes_exactly_and_is_exported_without_its_teacher(lake, tmp_path, teacher, capsys):
    own = shutil.copytree(teacher, tmp_path / "teacher")
    flags = [f"--model.teacher={own}", "--model.schedule.iterations=3", *NO_REWARD]
    assert lightning(lake(*flags, folder="whole")) == 0
    assert lightning(lake(*flags, "--trainer.max_steps=1")) == 0
    assert lightning(["fit", f"--config={tmp_path}/run/config.yaml", *RESUME]) == 0
    assert weights(tmp_path / "run/model").equal(weights(tmp_path / "whole/model"))

    changed = Policy.load(own)
    changed.model.lm_head.weight.data *= 2
    changed.save(own)
    assert lightning(lake(*flags, "--trainer.max_steps=4", "--ckpt_path=last")) == 2
    assert "the content of model.teacher" in capsys.readouterr().err
    shutil.rmtree(own)
    assert export_model(tmp_path / "run", tmp_path / "exported") == 3
    saved = [f"--config={tmp_path}/run/config.yaml", "--ckpt_path=last", "--data.test_tasks=2"]
    assert lightning(["test", *saved]) == 0


@pytest.mark.heavy
def test_the_memory_estimate_counts_a_local_teacher(teacher):
    def start(name):
        return estimate_memory(TINY, {"model.teacher": name}).phases["start"]

    size = sum(weight.numel() for weight in Policy.load(teacher).model.parameters())
    assert start(str(teacher))["teacher"] == 4 * size
    assert start("http://127.0.0.1:1") == start(None)
