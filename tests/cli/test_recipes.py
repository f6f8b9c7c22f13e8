"""The recipes for the real benchmarks: cut short with a tiny model, and in full."""

import json

import pytest

from envhub.agents import EpisodeStore
from envhub.cli import main
from envhub.cli.pipeline import runner
from tests.runs import ROOT, weights
from tests.tiny import tiny_policy

pytestmark = pytest.mark.reference


def run(recipe, folder, data_dir, settings=()):
    settings = [f"folder={folder}", f"env_kwargs.data_dir={data_dir}", *settings]
    config = f"--config={ROOT / 'configs' / recipe}.yaml"
    assert main(["pipeline", config, *(f"--set={setting}" for setting in settings)]) == 0


def report(folder):
    return json.loads((folder / "report.json").read_text())


def splits_played(*folders):
    found = set()
    for folder in folders:
        with EpisodeStore(folder / "episodes.sqlite", read_only=True) as store:
            found |= {episode.task.id.split("/")[0] for episode in store.episodes()}
    return found


def test_alfworld_cut_short_trains_on_no_reported_game(roots, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "_call", main)  # saves each stage the import of torch
    tiny_policy(initializer_range=0.02, max_position_embeddings=8192).save(tmp_path / "tiny")
    settings = [f"model={tmp_path / 'tiny'}", "stages.rl.trainer.max_steps=1"]
    settings += [f"stages.{name}.tasks=2" for name in ("real", "generated", "unseen", "seen")]
    settings += [f"stages.{name}.max_steps=3" for name in ("unseen", "seen")]
    run("alfworld_cpu", tmp_path, roots / "patched", settings)

    trained_on = splits_played(*(tmp_path / name for name in ("real", "generated", "rl")))
    assert trained_on == {"valid_train", "train"}  # the second is that of the generated households
    assert not weights(tmp_path / "rl/model").equal(weights(tmp_path / "sft/model"))
    for name in ("unseen", "seen"):
        found = report(tmp_path / name)
        assert found["split"] == f"valid_{name}"
        assert [own["name"] for own in found["checkpoints"]] == ["base", "sft", "rl"]


@pytest.mark.long
def test_alfworld_reaches_its_figures(roots, tmp_path):
    run("alfworld_cpu", tmp_path, roots / "patched")
    for name, games in {"unseen": 134, "seen": 140}.items():
        found = report(tmp_path / name)
        [gain] = [own for own in found["differences"] if own["against"] == "sft"]
        assert found["tasks"] == games
        assert found["checkpoints"][-1]["success"] >= 0.70
        assert gain["success_interval"][0] > 0
