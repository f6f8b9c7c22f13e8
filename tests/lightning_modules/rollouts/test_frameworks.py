"""A step of `lightning fit` on an agent of each real client, with tools and a JSON schema."""

import pyarrow.parquet
import pytest

from envhub.agents import EpisodeStore
from envhub.cli import lightning
from envhub.integrations.exports import export, read_episodes
from tests.support import frameworks
from tests.support.runs import ROOT, metrics, weights


@pytest.mark.parametrize("function", ["with_openai", "with_agents_sdk", "with_anthropic"])
def test_an_agent_is_recorded_and_trained(model, tmp_path, monkeypatch, caplog, function):
    monkeypatch.chdir(ROOT / "examples/own_agents")
    flags = {
        "model.policy": model,
        "model.workflow.function": f"{frameworks.__name__}.{function}",
        "model.agent.constrain": False,
        "model.agent.max_tokens": 64,
        "data.reward": f"{frameworks.__name__}.reward",
        "data.group_size": 6,
        "data.val_tasks": 1,
        "trainer.default_root_dir": tmp_path,
        "trainer.max_steps": 1,
        "trainer.precision": "32-true",
    }
    assert lightning(["fit", "--config=plain.yaml", *(f"--{k}={v}" for k, v in flags.items())]) == 0
    assert metrics(tmp_path)[-1]["train/sampler_gap"] < 1e-4
    assert not weights(model).equal(weights(tmp_path / "model"))
    with EpisodeStore(tmp_path / "episodes.sqlite") as store:
        episodes = [*store.episodes()]
    assert {(episode.error, episode.score) for episode in episodes} == {(None, 0), (None, 1)}
    for episode in episodes:
        call, answer = episode.turns
        assert call.results
        assert answer.tokens.constraint.grammars
    export(episodes, tmp_path / "episodes.jsonl")
    read = read_episodes(tmp_path / "episodes.jsonl")
    assert {episode.turns[1].tokens.constraint for episode in read} == {answer.tokens.constraint}
    export(episodes, tmp_path / "episodes.parquet")
    row = pyarrow.parquet.read_table(tmp_path / "episodes.parquet").to_pylist()[0]
    written = row["trajectories"][0]["turns"][1]["constraint"]["grammars"]
    assert tuple(written) == answer.tokens.constraint.grammars
    assert "Event loop is closed" not in caplog.text  # the SDK's agent never closes its client
