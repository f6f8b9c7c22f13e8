"""What each version of the formats stored must open for good. Add a folder, and change none."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from envhub.cli import lightning, main
from envhub.integrations.datasets import SampleFile
from envhub.integrations.exports import read_episodes
from tests.support.runs import metrics, summary


@pytest.fixture(autouse=True, params=sorted(Path(__file__).parent.glob("v*")), ids=lambda p: p.name)
def _in_a_copy(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))


def test_a_store_and_its_jsonl_hold_the_same_episodes():
    stored = [*read_episodes("run")]
    assert len(stored) == 6
    assert all(turn.tokens.logprobs and turn.chat.prompt for e in stored for turn in e.turns)
    assert [*read_episodes("episodes.jsonl")] == stored


def test_a_run_goes_on_from_its_config_and_checkpoint():
    before = summary(run := Path("run"))["val_before"]
    flags = ["--config=run/config.yaml", "--ckpt_path=last", "--trainer.max_steps=3"]
    assert lightning(["fit", *flags]) == 0
    assert [row["step"] for row in metrics(run)] == [0, 1, 2, 3]
    assert summary(run)["val_before"] == before
    assert len([*read_episodes(run)]) == 9


def test_a_data_set_has_its_episodes_screenshots():
    [episode] = read_episodes("pipeline/rollout")
    file = SampleFile("pipeline/dataset/samples.jsonl")
    samples = file.read(*file.demonstrations)
    assert [sample.prompt for sample in samples] == [turn.chat.prompt for turn in episode.turns]
    assert samples[0].prompt[-1].images[0].open().size == (180, 400)


def test_a_finished_pipeline_stays_finished(capsys):
    assert main(["pipeline", "--config=pipeline.yaml"]) == 0
    assert capsys.readouterr().out.count("up to date") == 3


def test_an_agents_memory_is_added_to():
    flags = ["--player=expert", "--tasks=1", "--seed=1", "--memory", "file", "path=memory.sqlite"]
    assert main(["rollout", "envhub/FrozenLake-v0", "--output=new.sqlite", *flags]) == 0
    with closing(sqlite3.connect("memory.sqlite")) as db:
        assert db.execute("SELECT count(*) FROM episodes").fetchone() == (2,)
