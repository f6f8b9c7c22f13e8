"""`lightning fit`, end to end, with a tiny real model."""

import re
import shutil

import pytest
import transformers
import yaml
from safetensors.torch import load_file

from envhub import ConfigError
from envhub.agents import EpisodeStore
from envhub.cli import lightning
from envhub.lightning_modules import Loss, TokenLosses, check_config
from envhub.lightning_modules.config.sources import Sources
from envhub.lightning_modules.training.training_cli import TrainingCLI
from tests.support.runs import (
    CONFIGS,
    GPU_CONFIGS,
    QUICKSTART,
    in_fresh_process,
    metrics,
    summary,
    weights,
)
from tests.support.tiny import tiny_policy
from tests.support.toys import Flaky


def test_a_run_fills_its_folder(command, tmp_path, capsys, model):
    clipping = ("--model.epochs=2", "--model.optimizer.lr=1e-2")
    assert (
        lightning(command("--trainer.max_steps=3", "--trainer.precision=32-true", *clipping)) == 0
    )
    run, printed = tmp_path / "run", capsys.readouterr()
    rows = metrics(run)
    assert [(row["step"], "train/score" in row, "val/score" in row) for row in rows] == [
        (0, False, True), (1, True, False), (2, True, True), (3, True, True),
    ]  # fmt: skip
    assert all(row["train/sampler_gap"] < 1e-4 for row in rows[1:])  # no stale weights or cache
    assert any(row["train/clip_fraction"] > 0 for row in rows[1:])
    for key, row in (("val_before", rows[0]), ("val_after", rows[-1])):
        result = summary(run)[key]
        assert (result["score"], result["episodes"]) == (pytest.approx(row["val/score"]), 4)
    with EpisodeStore(run / "episodes.sqlite") as store:
        train, val = (list(store.episodes(phase=phase)) for phase in ("train", "val"))
    assert [e.turns[0].tokens.policy_version for e in train] == [0] * 8 + [1] * 8 + [2] * 8
    assert not {e.task.id for e in train} & {e.task.id for e in val}
    assert yaml.safe_load((run / "config.yaml").read_text())["trainer"]["max_steps"] == 3
    assert transformers.AutoModelForCausalLM.from_pretrained(run / "model").num_parameters() > 0
    trained, untrained = (load_file(f / "model.safetensors") for f in (run / "model", model))
    changed = {name for name in trained if not trained[name].equal(untrained[name])}
    assert changed == {name for name in trained if not re.search(r"embed|head|layers\.0", name)}
    starts = ["On 4 held-out", "  before  score", "  after   score", f"Model saved in {run}/model"]
    *result, advice = printed.out.splitlines()
    assert [line[: len(start)] for line, start in zip(result, starts, strict=True)] == starts
    assert advice == f"To see the curves and episodes: envhub view {run}"
    assert all(words in printed.err for words in ("score=", "success=", "3/3"))

    saved = ["--config", str(run / "config.yaml")]
    assert lightning(["validate", *saved, "--ckpt_path=last"]) == 0
    assert (
        lightning(["test", *saved, f"--model.policy={run / 'model'}", "--data.test_tasks=5"]) == 0
    )
    assert summary(run / "validate")["val"]["score"] == summary(run)["val_after"]["score"]
    assert "not this run's model" not in capsys.readouterr().out
    assert lightning(["validate", *saved]) == 0
    assert f"--model.policy {run / 'model'}" in capsys.readouterr().out
    assert summary(run / "test")["test"]["episodes"] == 5
    assert metrics(run) == rows


def test_a_plain_environment_trains_and_an_earlier_run_is_kept(command, tmp_path, model):
    config = {
        "trainer": {"default_root_dir": str(tmp_path / "run"), "max_steps": 1},
        "data": {
            "class_path": "TaskDataModule",
            "init_args": {"env": "tests.support.toys:Plain-v0", "groups": 1, "val_tasks": 2},
        },
        "model": {
            "class_path": "RLModule",
            "init_args": {"policy": str(model), "agent": {"max_tokens": 3}},
        },
    }
    (tmp_path / "plain.yaml").write_text(
        yaml.safe_dump(config), encoding="utf-8-sig", newline="\r\n"
    )
    assert lightning(command("--trainer.max_steps=1")) == 0
    earlier = summary(tmp_path / "run")
    logger = ["--trainer.logger=CSVLogger", f"--trainer.logger.save_dir={tmp_path / 'logs'}"]
    assert lightning(["fit", "--config", str(tmp_path / "plain.yaml"), *logger]) == 0
    assert summary(tmp_path / "run")["val_after"]["source"] == "tests.support.toys:Plain-v0"
    assert summary(tmp_path / "run/previous/1") == earlier
    assert any("train/score" in row for row in metrics(tmp_path / "logs/lightning_logs/version_0"))


def test_faults_cost_only_their_episodes_unless_nothing_else_happens(command, tmp_path, capsys):
    Flaky.release.set()
    flaky = [
        "--data.env=Flaky-v0",
        "--data.isolation=thread",
        "--data.env_kwargs=null",
        "--data.groups=1",
        "--trainer.limit_val_batches=0",
    ]
    assert lightning(command(*flaky, "--trainer.max_steps=5")) == 0
    assert sorted(row["train/faults"] for row in metrics(tmp_path / "run")) == [0, 0, 0, 4, 4]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Flaky, "tasks", ("raises",))
        assert lightning(command(*flaky)) == 1
    assert (
        "none of 4 episodes finished; the first: the environment's step" in capsys.readouterr().err
    )


def test_a_finished_run_resumes_into_its_model_and_a_comparable_summary(command, tmp_path, capsys):
    run = tmp_path / "run"
    assert lightning(command("--trainer.max_steps=1")) == 0
    trained, first = weights(run / "model"), summary(run)
    shutil.rmtree(run / "model")
    assert lightning(command("--trainer.max_steps=1", "--ckpt_path=last")) == 0
    assert (weights(run / "model").equal(trained), summary(run)) == (True, first)
    assert (
        lightning(command("--trainer.max_steps=2", "--ckpt_path=last", "--data.val_tasks=2")) == 0
    )
    assert [summary(run)["val_before"][key] for key in ("iteration", "episodes")] == [1, 2]
    assert lightning(command("--ckpt_path=last", "--model.freeze_embeddings=false")) == 2
    assert "freeze_embeddings" in capsys.readouterr().err


def test_a_run_displaces_neither_its_input_nor_a_users_files(command, tmp_path, capsys):
    assert lightning(command("--trainer.max_steps=1")) == 0
    assert lightning(command("--trainer.fast_dev_run=true")) == 0
    assert lightning(command(f"--model.policy={tmp_path / 'run/model'}")) == 2
    assert lightning(command(f"--model.kl.reference={tmp_path / 'run/model'}")) == 2
    (tmp_path / "mine/model").mkdir(parents=True)
    assert lightning(command(folder="mine")) == 2
    errors = capsys.readouterr().err
    assert "inside the run's own folder" in errors
    assert "not from an earlier run" in errors
    assert not [*tmp_path.glob("*/previous")]


class NotFinite(Loss):
    def __call__(self, tokens):
        return TokenLosses(tokens.logprobs * float("nan"), tokens.logprobs > 0)


def test_a_gradient_that_is_not_finite_never_reaches_the_weights(command, tmp_path, model, caplog):
    assert lightning(command(f"--model.loss={__name__}.NotFinite", "--trainer.max_steps=1")) == 0
    assert weights(tmp_path / "run/model").equal(weights(model))
    assert "not finite" in caplog.text
    assert lightning(command(f"--model.loss={__name__}.NotFinite", "--model.epochs=10")) == 1


def test_interpolation_follows_overrides(tmp_path):
    text = QUICKSTART.read_text().replace("runs/webshop", "runs/seed${seed_everything}")
    (tmp_path / "run.yaml").write_text(
        text.replace("val_tasks: 64", "val_tasks: ${data.init_args.groups}")
    )
    cli = TrainingCLI(
        Sources.of(tmp_path / "run.yaml", {"seed_everything": 7, "data.groups": 5}, {})
    )
    assert (cli.config.trainer.default_root_dir, cli.config.data.init_args.val_tasks) == (
        "runs/seed7",
        5,
    )


def test_an_override_may_interpolate(command, tmp_path):
    overrides = ["--trainer.max_steps=1", "--model.agent.history=${data.init_args.groups}"]
    assert lightning(command(*overrides, folder="seed${seed_everything}")) == 0
    saved = yaml.safe_load((tmp_path / "seed0/config.yaml").read_text())
    assert saved["model"]["init_args"]["agent"]["history"] == 2


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
def test_every_shipped_config_parses(path):
    args = ["--config", str(path)]
    if "???" in path.read_text():
        key = "data.env_kwargs.data_dir" if path in GPU_CONFIGS else "data.path"
        with pytest.raises(ConfigError, match=f"{key} is required"):
            check_config(overrides=args)
        args += [f"--{key}=official"]
    if path in GPU_CONFIGS:  # whose extras may be missing
        args += ["--trainer.accelerator=cpu", "--trainer.strategy=ddp", "--model.sampler=null"]
    assert TrainingCLI(Sources(args)).trainer.default_root_dir == f"runs/{path.stem}"


def test_the_alfworld_config_trains_and_reports_each_type(command, tmp_path, capsys):
    types = ["look_at_obj_in_light", "pick_and_place_simple"]
    args = command("--trainer.max_steps=1", f"--data.env_kwargs.task_types={types}")
    args[args.index(str(QUICKSTART))] = str(QUICKSTART.with_stem("alfworld"))
    assert lightning([*args, "--data.val_tasks=8"]) == 0
    result = summary(tmp_path / "run")["val_after"]
    assert sum(result["task_types"][name]["episodes"] for name in types) == 8
    assert metrics(tmp_path / "run")[-1].keys() >= {f"val/success/{name}" for name in types}
    part = result["task_types"][types[0]]
    table, _ = capsys.readouterr().out.split("On 8 held-out tasks")
    assert f"{part['success']:.2f}{part['episodes']:>10}  {types[0]}" in table


def test_several_constrained_actions_a_turn_train(command, tmp_path):
    lake = [
        "--data.env=envhub/FrozenLake-v0",
        "--data.env_kwargs=null",
        "--trainer.max_steps=2",
        "--model.agent.history=2",
    ]
    assert (
        lightning(command(*lake, "--model.agent.max_actions=3", "--trainer.precision=32-true")) == 0
    )
    assert all(row["train/sampler_gap"] < 1e-4 for row in metrics(tmp_path / "run")[1:])
    with EpisodeStore(tmp_path / "run/episodes.sqlite") as store:
        turns = [turn for episode in store.episodes() for turn in episode.turns]
    assert all(turn.valid and turn.well_formed for turn in turns)
    assert {turn.action.count("||") for turn in turns} == {0, 1, 2}


@pytest.mark.reference
@pytest.mark.heavy
def test_the_official_config_trains_on_the_real_catalogue(reference, tmp_path):
    tiny_policy(max_position_embeddings=8192).save(tmp_path / "model")
    args = [
        "fit",
        "--config",
        str(QUICKSTART.with_stem("webshop_official")),
        f"--model.policy={tmp_path / 'model'}",
    ]
    args += [
        f"--data.env_kwargs.data_dir={reference / 'webshop/data'}",
        f"--trainer.default_root_dir={tmp_path / 'run'}",
    ]
    assert (
        lightning([*args, "--trainer.max_steps=1", "--data.val_tasks=2", "--data.group_size=2"])
        == 0
    )
    assert summary(tmp_path / "run")["val_after"]["source"].startswith(
        "official format (items_shuffle_1000"
    )


@pytest.mark.long
@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4177])
def test_the_quickstart_learns(tmp_path, seed):
    in_fresh_process(
        [
            "fit",
            "--config",
            str(QUICKSTART),
            f"--seed_everything={seed}",
            f"--trainer.default_root_dir={tmp_path}",
        ]
    )
    result = summary(tmp_path)
    assert result["val_after"]["episodes"] >= 64
    assert result["val_after"]["score"] >= result["val_before"]["score"] + 0.30
    assert result["val_after"]["success"] >= 0.85


def test_the_store_has_the_advantage_of_each_turn_that_was_trained_on(lake, tmp_path):
    assert lightning(lake("--model.estimator=RLOO", "--data.groups=16")) == 0
    with EpisodeStore(tmp_path / "run/episodes.sqlite") as store:
        played, held_out = (
            [*store.episodes(phase="train", iteration=1)],
            store.episodes(phase="val"),
        )
        assert {turn.advantage for episode in held_out for turn in episode.turns} == {None}
    assert any(episode.success for episode in played)
    for episode in played:
        others = [e.score for e in played if e.task == episode.task and e is not episode]
        expected = episode.score - sum(others) / len(others)
        assert [t.advantage for t in episode.turns] == pytest.approx(
            [expected] * len(episode.turns)
        )


def test_a_wrong_command_is_named_and_help_lists_the_right_ones(capsys):
    assert lightning(["train"]) == 2
    assert "not 'train'" in capsys.readouterr().err
    for args, words in ([[], "validate"], [["test", "--help"], "--ckpt_path"]):
        with pytest.raises(SystemExit, match="0"):
            lightning(args)
        assert words in capsys.readouterr().out
