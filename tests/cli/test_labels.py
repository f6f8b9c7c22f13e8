"""The expert's labels on states that a student or noise has led to, from `rollout` to SFT."""

from dataclasses import replace

import gymnasium as gym
import pytest

from envhub.agents import EpisodeStore, Trajectory
from envhub.cli import main
from envhub.integrations.datasets import SampleFile
from envhub.lightning_modules.batch import Batch
from envhub.lightning_modules.offline import tokenise
from envhub.lightning_modules.packing import Packer
from tests.tiny import tiny_policy
from tests.toys import make_turn

HOUSE = "envhub/ALFWorld-v0"
SETTINGS = ["--set=size=small", "--set=expert=search", "--max-steps=12", "--tasks=6"]


def collect(tmp_path, *flags):
    """The episodes, and the samples of each."""
    store, output = tmp_path / "episodes.sqlite", tmp_path / "samples.jsonl"
    assert main(["rollout", HOUSE, *SETTINGS, f"--output={store}", *flags]) == 0
    build = ["dataset", "build", f"--input={store}", f"--output={output}", "--skip-failed-steps"]
    assert main(build) == 0
    file = SampleFile(output)
    with EpisodeStore(store) as opened:
        return [*opened.episodes()], [*map(file.read, file.demonstrations)]


def experts_moves(episode):
    """What the expert says in each state of the episode, replayed apart from the rollout."""
    env = gym.make(HOUSE, size="small", expert="search")
    env.reset(seed=episode.task.seed, options={"task": episode.task.id})
    for turn in episode.turns:
        yield env.unwrapped.expert_action()
        env.step(turn.action)


@pytest.mark.parametrize(
    ("flags", "agreement"),
    [
        (["--player=expert", "--noise=0.3"], (0.55, 0.95)),
        (["--model=MODEL", "--constrain", "--expert-labels"], (0, 0.4)),
        (["--model=MODEL", "--max-tokens=4", "--expert-labels", "--expert-share=0.5"], (0.3, 0.7)),
    ],
)
def test_a_sample_has_the_played_history_and_the_experts_reply(tmp_path, flags, agreement):
    tiny_policy().save(tmp_path / "model")
    flags = [flag.replace("MODEL", str(tmp_path / "model")) for flag in flags]
    episodes, samples = collect(tmp_path, *flags)
    for episode, own in zip(episodes, samples, strict=True):
        assert [sample.reply.content for sample in own] == [*experts_moves(episode)]
        history = [m.content for m in own[-1].prompt if m.role == "assistant"]
        assert history == [turn.reply for turn in episode.turns[:-1]]
    agrees = [turn.reply == turn.expert_reply for episode in episodes for turn in episode.turns]
    assert agreement[0] <= sum(agrees) / len(agrees) <= agreement[1]


def test_labels_cost_sft_only_their_own_tokens(tmp_path):
    _, [samples, *_] = collect(tmp_path, "--player=expert", "--noise=0.5")
    policy = tiny_policy()
    records = [*tokenise(samples, policy)]
    episode = Trajectory(tuple(replace(make_turn(), tokens=record) for record in records))
    [part] = Batch(Packer(policy, 100_000), [[episode]], policy.model.device).parts
    labels = sum(len(record.response_ids) for record in records)
    assert len(records[-1].ids) < len(part.pack.tree) < len(records[-1].ids) + labels


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--player=random", "--noise=0.1"], "--noise needs --player expert"),
        (["--player=expert", "--noise=2"], "--noise"),
        (["--player=random", "--expert-share=0.5"], "--expert-share needs --expert-labels"),
        (["--player=random", "--expert-labels", "--workflow", "mcts"], "leave out --workflow"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(tmp_path, capsys, flags, message):
    assert main(["rollout", HOUSE, f"--output={tmp_path / 'x'}", *flags]) == 2
    assert message in capsys.readouterr().err


def test_by_default_a_household_costs_little_more_than_its_observations(tmp_path):
    _, samples = collect(tmp_path, "--player=expert")
    for own in samples:
        assert own[-1].prompt[: len(own[0].prompt)] == own[0].prompt
        system, *dialogue = own[-1].prompt
        assert "move <object> to <receptacle>" in system.content
        assert not any("go to" in message.content for message in dialogue if message.role == "user")
