"""`lightning fit` on agents that run their own loop."""

import json
import subprocess
import sys

import pytest

from envhub.agents import EpisodeStore
from envhub.cli import lightning
from tests.support.runs import ROOT, in_fresh_process, metrics, summary
from tests.support.strands_parts import agent

EXAMPLES, MATH = ROOT / "examples/own_agents", ROOT / "configs/strands_math.yaml"
TAU = ROOT / "configs/strands_tau.yaml"


def ignores_its_model(model):
    return agent(["1"])


@pytest.fixture
def fit(model, tmp_path, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    monkeypatch.syspath_prepend(EXAMPLES)

    def fit(config, *overrides):
        flags = [f"--model.policy={model}", f"--trainer.default_root_dir={tmp_path}"]
        flags += ["--trainer.max_steps=1", "--trainer.precision=32-true", "--data.val_tasks=2"]
        return lightning(
            ["fit", "--config", str(config), *flags, "--data.group_size=2", *overrides]
        )

    return fit


@pytest.mark.parametrize("config", [MATH, *sorted(EXAMPLES.glob("*.yaml"))], ids=lambda p: p.stem)
def test_each_config_trains_on_exact_tokens(fit, tmp_path, config):
    assert fit(config, "--model.agent.max_tokens=8") == 0
    assert metrics(tmp_path)[-1]["train/sampler_gap"] < 1e-4
    with EpisodeStore(tmp_path / "episodes.sqlite") as store:
        episodes = [*store.episodes()]
    assert [episode.error for episode in episodes] == [None] * 8
    assert all(turn.tokens and turn.chat for episode in episodes for turn in episode.turns)


def test_episodes_without_tokens_are_refused_with_the_reason(fit, capsys):
    assert fit(MATH, f"--model.workflow.factory={__name__}.ignores_its_model") == 2
    assert "Such episodes serve SFT and DPO" in capsys.readouterr().err


@pytest.mark.learning
def test_the_export_example_writes_tokens_on_every_turn(tmp_path):
    command = [sys.executable, ROOT / "examples/strands_export.py", "--out", tmp_path / "out"]
    subprocess.run(command, check=True, capture_output=True)
    episodes = [*map(json.loads, (tmp_path / "out").read_text().splitlines())]
    turns = [turn for e in episodes for t in e["trajectories"] for turn in t["turns"]]
    assert all(t["prompt_ids"] and len(t["response_ids"]) == len(t["logprobs"]) > 0 for t in turns)
    assert any(turn["results"] for turn in turns)


@pytest.mark.long
def test_the_strands_agent_learns_maths(tmp_path):
    in_fresh_process(["fit", "--config", str(MATH), f"--trainer.default_root_dir={tmp_path}"])
    result = summary(tmp_path)
    assert result["val_after"]["score"] - result["val_before"]["score"] >= 0.2


def test_the_config_of_conversations_trains_on_exact_tokens(fit, tmp_path):
    assert fit(TAU, "--model.agent.max_tokens=8") == 0
    assert metrics(tmp_path)[-1]["train/sampler_gap"] < 1e-4
    with EpisodeStore(tmp_path / "episodes.sqlite") as store:
        episodes = [*store.episodes()]
    assert all(episode.error is None and len(episode.turns) > 1 for episode in episodes)
    assert all(turn.tokens for episode in episodes for turn in episode.turns)


@pytest.mark.long
def test_the_strands_agent_learns_to_serve_a_customer(tmp_path):
    in_fresh_process(["fit", "--config", str(TAU), f"--trainer.default_root_dir={tmp_path}"])
    result = summary(tmp_path)
    assert result["val_after"]["success"] - result["val_before"]["success"] >= 0.3
