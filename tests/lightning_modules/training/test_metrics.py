"""The metrics of a run, against the episodes that it stored."""

import json
from statistics import fmean
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch

from envhub.agents import EpisodeStore, RepetitionPenalty
from envhub.cli import main
from envhub.lightning_modules.rollouts.collection import CollectedGroups
from envhub.lightning_modules.update.diagnostics import RunMonitor
from envhub.lightning_modules.update.resources import resource_metrics
from tests.support.runs import TINY, in_fresh_process, metrics, summary
from tests.support.toys import Chatty, make_group, make_turn

REWARDS = [
    {"class_path": "EnvReward"},
    {"class_path": "InfoReward", "init_args": {"name": "said.yes", "scale": 0.5}},
    {"class_path": "StepReward"},
]


def _as_flag(value):
    return value if isinstance(value, str) else json.dumps(value)


def check_metrics(folder, run, *flags):
    chatty = {"data.env": "tests.support.toys:Chatty-v0", "data.isolation": "inline"}
    chatty |= {"data.env_kwargs": None, "model.rewards": REWARDS, "model.epochs": 2}
    small = {"data.groups": 4, "data.val_tasks": 2, "trainer.max_steps": 1}
    flags += tuple(f"--{key}={_as_flag(value)}" for key, value in (chatty | small).items())
    trainer = [f"default_root_dir={folder}", "accelerator=cpu", "precision=32-true"]
    run(["fit", f"--config={TINY}", *flags, *(f"--trainer.{flag}" for flag in trainer)])
    with EpisodeStore(folder / "episodes.sqlite") as store:
        episodes = [*store.episodes(phase="train")]
    for episode in episodes:
        actions = [turn.action for turn in episode.turns]
        assert [turn.info for turn in episode.turns] == Chatty.info_after(*actions)
    turns = [turn for episode in episodes for turn in episode.turns]
    yeses = sum(turn.action == "yes" for turn in turns)
    advantages = [turn.advantage for turn in turns for _ in turn.tokens.response_ids]
    loops = sum(cost < 0 for e in episodes for cost in RepetitionPenalty()(e, e.trajectories[0]))
    before, row = metrics(folder)
    expected = {
        "train/reward/EnvReward": fmean(episode.success for episode in episodes),
        "train/reward/InfoReward.said.yes": 0.5 * yeses / len(episodes),
        "train/reward/StepReward": -0.01 * len(turns) / len(episodes),
        "train/reward": sum(v for name, v in row.items() if name.startswith("train/reward/")),
        "train/info/steps/last": len(turns) / len(episodes),
        "train/info/said.yes/mean": yeses / len(turns),
        "train/repetition": loops / len(turns),
        "train/advantage_mean": np.mean(advantages),
        "train/advantage_std": np.std(advantages),
        "throughput/rollout": len(advantages) / row["time/rollout"],
        "throughput/update": 2 * row["tokens/computed"] / row["time/update"],
    }
    assert all(expected.values())
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert before["val/info/steps/last"] == summary(folder)["val_before"]["info"]["steps"]["last"]
    return row


def test_each_metric_is_what_the_stored_episodes_give(tmp_path):
    resident = psutil.Process().memory_info().rss / 2**30
    row = check_metrics(tmp_path, main)
    assert 0.99 * resident < row["memory/cpu_gib"] < psutil.virtual_memory().total / 2**30
    assert "memory/gpu_gib" not in row


@pytest.mark.thorough
def test_two_ranks_have_the_metrics_of_both(tmp_path):
    row = check_metrics(tmp_path, in_fresh_process, "--trainer.devices=2")
    assert row["groups/played"] == 4


def test_the_peak_is_that_of_the_largest_rank():
    ranks = SimpleNamespace(each=lambda work: [work(), {"memory/cpu_gib": 2**50}, work()])
    assert resource_metrics({}, ranks, torch.device("cpu")) == {"memory/cpu_gib": 2**20}


def test_keys_that_are_new_in_every_iteration_stop_getting_curves():
    monitor = RunMonitor(lambda group: True, outcome=None)
    names = set()
    for iteration in range(100):
        groups = [make_group([make_turn(info={"cost": 1, f"room {iteration}": 1})])]
        row = monitor.observe(CollectedGroups(groups, groups, groups), iteration)
        names |= {name for name in row if "/info/" in name}
    assert (len(names), row["train/info/cost/mean"]) == (2 * 64, 1)
