"""The expert's labels on states that a student or noise has led to, from `rollout` to SFT."""

import copy
import json
from dataclasses import replace

import gymnasium as gym
import pytest

from envhub.agents import EpisodeStore, Trajectory
from envhub.cli import main
from envhub.integrations.datasets import SampleFile
from envhub.lightning_modules.offline import tokenise
from envhub.lightning_modules.packing.batch import Batch
from envhub.lightning_modules.packing.packer import Packer
from tests.support.tiny import tiny_policy
from tests.support.toys import make_turn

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


def test_a_game_that_is_lost_teaches_no_filler_moves(tmp_path):
    store, output = tmp_path / "episodes.sqlite", tmp_path / "samples.jsonl"
    play = ["--player=random", "--expert-labels", "--tasks=8", "--max-steps=20"]
    assert main(["rollout", "envhub/Sokoban-v0", *play, f"--output={store}"]) == 0
    assert main(["dataset", "build", f"--input={store}", f"--output={output}"]) == 0
    env, labels, lost = gym.make("envhub/Sokoban-v0").unwrapped, [], 0
    with EpisodeStore(store) as opened:
        for episode in opened.episodes():
            env.reset(seed=episode.task.seed, options={"task": episode.task.id})
            for turn in episode.turns:
                twin = copy.deepcopy(env)
                wins = any(twin.step(twin.expert_action())[-1]["success"] for _ in range(60))
                labels += [env.expert_action()] * wins
                lost += not wins
                env.step(turn.action)
    file = SampleFile(output)
    assert [s.reply.content for own in file.demonstrations for s in file.read(own)] == labels
    stats = json.loads((tmp_path / "processing_stats.json").read_text())
    assert stats["skipped"] == {"the expert had no way left to win": lost}


@pytest.mark.parametrize("layout", ["openai", "sharegpt"])
def test_an_export_of_chats_does_not_teach_the_corrected_moves(tmp_path, capsys, layout):
    collect(tmp_path, "--player=random", "--expert-labels")
    flags = [f"--format={layout}", f"--output={tmp_path / 'chats.jsonl'}"]
    assert main(["export", str(tmp_path / "episodes.sqlite"), *flags]) == 1
    assert "6 corrected by the expert" in capsys.readouterr().err


@pytest.mark.parametrize(("flags", "status"), [([], 0), (["--unchanged-text=Done."], 2)])
def test_a_window_never_cuts_off_the_only_copy_of_a_page(tmp_path, capsys, flags, status):
    store, output = tmp_path / "episodes.sqlite", tmp_path / "samples.jsonl"
    play = ["--player=expert", "--tasks=3", "--turn-prompt={observation}", *flags]
    assert main(["rollout", "envhub/WebShop-v0", *play, f"--output={store}"]) == 0
    build = ["dataset", "build", f"--input={store}", f"--output={output}", "--history=0"]
    assert main(build) == status
    assert ("unchanged_text" in capsys.readouterr().err) == bool(status)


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
