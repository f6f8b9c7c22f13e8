"""Collecting episodes to learn from."""

import io
from dataclasses import replace

import pytest

from envhub.agents import (
    Agent,
    Demonstrator,
    EnvPool,
    EpisodeStore,
    ExpertPlayer,
    MobileUse,
    ModelPlayer,
    MultiTurn,
    ReAct,
    Reply,
    RolloutEngine,
    TokenBudget,
    ToolCalls,
)
from envhub.cli import main
from envhub.images import Image
from tests.support.samples import LAKE, LAMPS
from tests.support.toys import SHOP


def stored(path):
    with EpisodeStore(path) as store:
        return [*store.episodes()]


@pytest.mark.parametrize(
    ("env", "agent"),
    [
        (SHOP, Agent(reply_format=ToolCalls(), history=1)),
        ("envhub/ALFWorld-v0", Agent(reply_format=ReAct(), memory=TokenBudget(1500))),
        (LAMPS[0], Agent(reply_format=MobileUse(), screenshots=2)),
    ],
)
def test_a_demonstration_has_the_prompts_of_a_model_that_says_the_same(env, agent):
    class Parrot:
        async def sample(self, request):
            return Reply(next(replies))

    def play(player):
        [group] = RolloutEngine().run(MultiTurn(envs, player), envs.sample_tasks(1))
        return group.episodes[0]

    with EnvPool(env) as envs:
        shown = play(Demonstrator(ExpertPlayer(), replace(agent, constrain=True)))
        replies = (turn.reply for turn in shown.turns)
        said = play(ModelPlayer(Parrot(), agent))
    assert shown.success
    assert said.success
    assert [t.chat.messages for t in shown.turns] == [t.chat.messages for t in said.turns]


def test_rejection_sampling_keeps_each_tasks_shortest_success(tmp_path, capsys):
    command = ["rollout", *LAKE, "--player=random", "--tasks=20", "--group-size=16"]
    filters = {"all": [], "won": ["--min-score=1"], "best": ["--min-score=1", "--keep=1"]}
    for name, flags in filters.items():
        assert main([*command, *flags, f"--output={tmp_path / name}"]) == 0
    played, won, best = (stored(tmp_path / name) for name in filters)
    assert won == [episode for episode in played if episode.success]
    shortest = {e.task: len(e.turns) for e in sorted(won, key=lambda e: -len(e.turns))}
    assert 1 < len(best) == len(shortest) < len(won)
    assert {episode.task: len(episode.turns) for episode in best} == shortest
    assert f"stored       {len(best)}\n" in capsys.readouterr().out


def test_a_persons_episode_is_stored_even_if_it_is_left_unfinished(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("1\nnonsense\n"))
    files = [f"--output={tmp_path / 'mine'}", f"--screen-file={tmp_path / 'now.png'}"]
    assert main(["play", *LAMPS, *files]) == 0
    [episode] = stored(tmp_path / "mine")
    assert [(t.well_formed, t.valid) for t in episode.turns] == [(True, True), (False, False)]
    assert '"coordinate"' in episode.turns[0].chat.reply.content
    assert Image((tmp_path / "now.png").read_bytes(), "image/png").open().size == (48, 96)


def test_a_script_can_not_write_summaries(tmp_path, capsys):
    command = ["rollout", SHOP, "--player=expert", f"--output={tmp_path / 'x'}"]
    assert main([*command, "--memory", "summary", "every=1"]) == 2
    assert "needs a model" in capsys.readouterr().err
