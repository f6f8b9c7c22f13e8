"""Memories and workflows train from a config, on the log-probs that the sampler had."""

import json

import pytest
import yaml

from envhub.agents import EpisodeStore
from envhub.cli import lightning, main
from tests.support.runs import metrics, summary
from tests.support.scripts import Rule


async def with_an_adviser(run):
    advice = await run.ask("adviser", "Which way?", sampler=Rule(lambda request: "down"))
    while not run.ended:
        move = await run.ask(
            "walker", f"{advice} {run.session.observation}", choices=["down", "right"]
        )
        await run.act("walker", move)


def part(key, name, **settings):
    value = {"class_path": f"envhub.agents.{name}", "init_args": settings}
    return f"--model.{key}={json.dumps(value)}"


def train(lake, tmp_path, *overrides):
    assert lightning(lake("--trainer.max_steps=2", "--model.max_sampler_gap=1e-4", *overrides)) == 0
    rows = metrics(tmp_path / "run")[1:]
    assert all(row["train/grad_norm"] > 0 and row["train/sampler_gap"] < 1e-4 for row in rows)
    with EpisodeStore(tmp_path / "run/episodes.sqlite") as store:
        return (
            rows[-1],
            [*store.episodes(phase="train", iteration=2)],
            [*store.episodes(phase="val")],
        )


def sampled(turns):
    return sum(len(turn.tokens.response_ids) for turn in turns if turn.tokens)


@pytest.mark.parametrize(
    ("name", "settings", "sign"),
    [
        ("TokenBudget", {"tokens": 80}, lambda t: t.tokens.kept < len(t.tokens.suffix)),
        ("RunningSummary", {"every": 2, "max_tokens": 4}, lambda t: t.aside),
        ("FileMemory", {"path": "memory.sqlite", "note": "{score}"}, lambda t: t.tokens.kept > 0),
    ],
)
def test_every_sampled_token_of_a_memory_is_trained(
    name, settings, sign, lake, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    memory = part("agent.memory", name, **settings)
    row, played, _ = train(lake, tmp_path, "--model.agent.history=null", memory)
    turns = [turn for episode in played for turn in episode.turns]
    assert row["tokens/sampled"] == sampled(turns)
    assert any(map(sign, turns))


def test_branches_train_their_past_once_and_validation_plays_plainly(lake, tmp_path):
    row, played, held_out = train(lake, tmp_path, part("workflow", "Branching", at=[2]))
    turns = [turn for episode in played for turn in episode.turns]
    assert row["tokens/sampled"] == sampled({t.node: t for t in turns}.values()) < sampled(turns)
    assert {turn.node for episode in held_out for turn in episode.turns} == {None}


def test_a_search_gives_training_data_and_the_report_says_where_it_looked_ahead(
    lake, tmp_path, capsys
):
    value = {"class_path": "envhub.agents.ScoreValue"}
    searches = (
        part("workflow", "MCTS", budget=60, leaves=True),
        part("val_workflow", "BeamSearch", budget=20, value=value),
    )
    row, played, _ = train(lake, tmp_path, *searches)
    assert {episode.look_ahead for episode in played} == {"MCTS"}
    assert row["train/look_ahead_calls"] > 0
    assert summary(tmp_path / "run")["val_after"]["look_ahead"] == "BeamSearch"
    assert "with look-ahead by BeamSearch" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("workflow", "agents"),
    [
        (part("workflow", "SolverJudge"), ["solver", "solver", "judge"]),
        (
            part("workflow", "FunctionWorkflow", function=f"{__name__}.with_an_adviser"),
            ["adviser", "walker"],
        ),
    ],
    ids=["solver and judge", "function"],
)
def test_named_agents_train_together(workflow, agents, lake, tmp_path):
    row, played, held_out = train(lake, tmp_path, workflow)
    assert (
        [t.agent for t in played[0].trajectories]
        == [t.agent for t in held_out[0].trajectories]
        == agents
    )
    assert row["tokens/sampled"] == sampled(turn for episode in played for turn in episode.turns)


def test_null_on_the_command_line_is_null_at_any_depth(lake, capsys):
    with pytest.raises(SystemExit):
        lightning(
            lake("--model.agent.system_prompt=null", "--model.agent.history=null", "--print_config")
        )
    agent = yaml.safe_load(capsys.readouterr().out)["model"]["init_args"]["agent"]
    assert (agent["system_prompt"], agent["history"]) == (None, None)


def test_a_preflight_checks_only_the_policys_turns(lake, capsys):
    workflow = part("workflow", "FunctionWorkflow", function=f"{__name__}.with_an_adviser")
    assert main(["preflight", *lake(workflow)[1:]]) == 0
    assert "All checks passed." in capsys.readouterr().out
