"""Choosing the splits that a run trains and validates on."""

import pytest
from lightning.pytorch import Trainer

from envhub import ConfigError
from envhub.agents import EpisodeStore
from envhub.cli import lightning, main
from envhub.lightning_modules import EnvShare, SampleDataModule, TaskDataModule
from tests.support.runs import metrics, summary

HOUSE = "envhub/ALFWorld-v0"


def splits_of(tasks):
    return {(task.env, task.id.partition("/")[0]) for task in tasks}


def test_each_validation_split_has_its_own_metrics(command, tmp_path):
    house = [f"--data.env={HOUSE}", "--data.env_kwargs=null", "--data.env_kwargs.size=small"]
    house += ["--data.env_kwargs.max_episode_steps=2", "--trainer.max_steps=1"]
    splits = ["--data.train_split=valid_seen", "--data.val_split=[train, valid_unseen]"]
    assert lightning(command(*house, *splits)) == 0
    with EpisodeStore(tmp_path / "run/episodes.sqlite") as store:
        trained, held_out = ([e.task for e in store.episodes(phase=p)] for p in ("train", "val"))
    assert splits_of(trained) == {(HOUSE, "val")}
    assert splits_of(held_out) == {("train", "train"), ("valid_unseen", "test")}
    assert {"val/train/success", "val/valid_unseen/success"} <= metrics(tmp_path / "run")[1].keys()
    assert summary(tmp_path / "run")["val_after"]["envs"]["valid_unseen"]["episodes"] == 4


def test_each_of_several_environments_may_have_its_own_splits():
    envs = {
        "a": EnvShare(HOUSE, train_split="val", val_split=[]),
        "b": EnvShare(HOUSE, val_split=["val", "test"]),
        "c": EnvShare(HOUSE),
    }
    data = TaskDataModule(envs=envs, groups=3, val_split="test", val_tasks=2)
    feed = data.train_dataloader()
    trained = [task for name in envs for task in feed.draw(name, 0)]
    assert splits_of(trained) == {("a", "val"), ("b", "train"), ("c", "train")}
    held_out = {("b/val", "val"), ("b/test", "test"), ("c", "test")}
    assert splits_of(data.held_out("val").tasks) == held_out


@pytest.mark.parametrize(
    ("train", "val", "message"),
    [
        ("val", "val", "'val' is not held out"),
        ("valid_seen", "val", "'val' is not held out"),
        ("val", ["test", "valid_seen"], "'valid_seen' is not held out"),
        ("train", None, "val_split is empty"),
        ("all", "val", "'val' is not held out"),
        ("train", ["val", "all"], "'all' is not held out"),
        ("train", [], "val_split is empty"),
        ("train", "vall", "vall"),
    ],
)
def test_a_split_that_is_not_held_out_is_refused(train, val, message):
    with pytest.raises(ConfigError, match=message):
        TaskDataModule(HOUSE, train_split=train, val_split=val).setup("validate")


def test_the_test_split_must_be_held_out_under_any_name():
    with pytest.raises(ConfigError, match="'test' is not held out"):
        TaskDataModule(HOUSE, train_split="valid_unseen").setup("test")


@pytest.mark.parametrize(("split", "warns"), [("train", False), ("val", True)])
def test_sft_does_not_validate_on_tasks_that_it_learns_from(tmp_path, caplog, split, warns):
    store, path, lake = tmp_path / "e.sqlite", tmp_path / "s.jsonl", "envhub/FrozenLake-v0"
    play = ["--player=expert", "--tasks=3", f"--split={split}", f"--output={store}"]
    assert main(["rollout", lake, *play]) == 0
    assert main(["dataset", "build", f"--input={store}", f"--output={path}"]) == 0
    data = SampleDataModule(str(path), env=lake, val_tasks=3)
    data.trainer = Trainer(logger=False)
    data.setup("fit")
    assert ("3 of the tasks that validation plays have episodes" in caplog.text) == warns
    assert (data.val_dataloader() is None) == warns
    many = SampleDataModule(str(path), env=lake, val_tasks=5).val_dataloader()
    assert len(many.tasks.tasks) == (2 if warns else 5)
