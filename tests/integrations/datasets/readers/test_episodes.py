"""Samples of our own episodes are what a model is sent."""

from dataclasses import replace

import pytest

from envhub import ConfigError, DataError
from envhub.agents import (
    Agent,
    EnvPool,
    EpisodeStore,
    ExpertPlayer,
    Message,
    MobileUse,
    MultiTurn,
    ReAct,
    RolloutEngine,
    RunningSummary,
    ToolCalls,
)
from envhub.agents.runtime.failures import ended_by
from envhub.errors import Failure
from envhub.gui import Action
from envhub.gui.mai_ui import write_reply
from envhub.images import Image
from envhub.integrations.datasets import SampleFile, validate_dataset
from envhub.integrations.exports import export, read_episodes
from tests.integrations.datasets.inputs import (
    DIMMER,
    FORMATS,
    SIZE,
    built,
    chat,
    samples_in,
    write_rows,
)
from tests.support.scripts import Script, play

TAP, ASK, END = (
    write_reply(action, SIZE, "Hm.")
    for action in (Action("click", 27, 60), Action("ask_user", text="How?"), Action("finished"))
)
CALL = '<think>Add.</think>  <tool_call>{"name":"calculator","arguments":{"expression":"%d+1"}}'
CALL += "</tool_call>"
SOKOBAN = "envhub/Sokoban-v0"
PLAYS = {
    "text": (SOKOBAN, Agent(), ["up", "nonsense", "left", "down"]),
    "shop": ("envhub/WebShop-v0", Agent(), ["search[red]", "click[Next >]", "click[x]"]),
    "tools": (
        "envhub/Math-v0",
        Agent(reply_format=ToolCalls(), max_actions=2),
        [CALL % 1, CALL % 2 + CALL[18:] % 3, CALL % 4, "7"],
    ),
    "phone": (DIMMER, Agent(reply_format=MobileUse()), [TAP, TAP, ASK, TAP, TAP, TAP, END]),
}


def played(kind, **changes):
    """The episode, and each prompt, set of tools and reply."""
    env, agent, replies = PLAYS[kind]
    episode = play(env, sampler := Script(*replies), replace(agent, **changes))
    assert len(episode.turns) == len(replies)
    pairs = zip(sampler.requests, replies, strict=False)
    return episode, [(request.messages, request.tools, reply) for request, reply in pairs]


def stored(folder, *episodes, phase="rollout"):
    with EpisodeStore(folder / "episodes.sqlite", create=True) as store:
        store.add(episodes, phase=phase)
    return folder


def said(samples):
    return [(sample.prompt, sample.tools, sample.reply.content) for sample in samples]


@pytest.mark.parametrize("output_format", FORMATS)
@pytest.mark.parametrize("kind", PLAYS)
def test_a_sample_is_what_the_model_was_sent(kind, output_format, tmp_path):
    episode, sent = played(kind)
    for image_format in ("base64", "path"):
        settings = {"output_format": output_format, "image_format": image_format}
        assert said(built(stored(tmp_path, episode), tmp_path, **settings)[0])[: len(sent)] == sent
        assert validate_dataset(tmp_path / "out/set.jsonl").errors == []


@pytest.mark.parametrize("history", [0, 1])
@pytest.mark.parametrize("kind", PLAYS)
def test_a_window_gives_the_prompts_of_an_agent_with_that_window(kind, history, tmp_path):
    samples, _ = built(stored(tmp_path, played(kind)[0]), tmp_path, agent=Agent(history=history))
    assert said(samples) == played(kind, history=history)[1]


def test_fewer_screenshots_give_the_prompts_of_an_agent_with_as_many(tmp_path):
    stored(tmp_path, played("phone", screenshots=9)[0])
    cases = {9: {}, 0: {"image_format": "skip"}} | {
        n: {"agent": Agent(screenshots=n)} for n in (1, 3)
    }
    for most, settings in cases.items():
        assert (
            said(built(tmp_path, tmp_path, **settings)[0]) == played("phone", screenshots=most)[1]
        )


def test_a_window_is_refused_for_prompts_with_summaries(tmp_path):
    agent = Agent(memory=RunningSummary(every=2))
    episode = play(SOKOBAN, Script("up", "down", "So far.", "up", "down"), agent)
    assert len(built(stored(tmp_path, episode), tmp_path)[0]) == 5
    with pytest.raises(ConfigError, match="summaries"):
        built(tmp_path, tmp_path, agent=Agent(history=0))


@pytest.mark.parametrize("agent", [Agent(), Agent(reply_format=ReAct(), history=1)])
def test_a_script_gets_the_prompts_that_a_model_would_have_had(agent, tmp_path):
    with EnvPool(SOKOBAN) as envs:
        [group] = RolloutEngine().run(MultiTurn(envs, ExpertPlayer()), [envs.task(0)])
    export(group.episodes, tmp_path / "expert.jsonl")
    samples, _ = built(tmp_path / "expert.jsonl", tmp_path, agent=agent)
    sampler = Script(*(sample.reply.content for sample in samples))
    again = play(SOKOBAN, sampler, agent)
    assert again.success
    assert all(turn.well_formed for turn in again.turns)
    assert [sample.prompt for sample in samples] == [r.messages for r in sampler.requests]


def test_a_phones_log_gives_the_prompts_that_its_agent_was_sent(tmp_path):
    episode, sent = played("phone", system_prompt="{format}")
    export([episode], tmp_path / "logs", "mobileworld")
    assert (
        said(built(tmp_path / "logs", tmp_path, agent=Agent(system_prompt="{format}"))[0]) == sent
    )


@pytest.mark.parametrize("history", [None, 1])
def test_exported_chats_are_read_with_each_reply_once(history, tmp_path):
    episode, sent = played("text", history=history)
    export([episode], tmp_path / "chats.jsonl", "openai")
    assert said(samples_in(tmp_path / "chats.jsonl")) == sent


def test_a_file_does_not_import_the_module_that_it_names(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    episode = played("text")[0]
    bare = replace(episode.trajectories[0], turns=(replace(episode.turns[0], chat=None),))
    named = replace(episode, task=replace(episode.task, env="planted:A-v0"), trajectories=(bare,))
    samples, stats = built(stored(tmp_path, named), tmp_path)
    assert len(samples) == 1
    assert "without its guide" in stats.notes[0]


def test_what_is_not_learned_is_counted(tmp_path):
    episode = played("text")[0]
    theirs = replace(episode.trajectories[0], agent="other", player="random")
    stored(tmp_path, replace(episode, trajectories=(*episode.trajectories, theirs)), phase="train")
    stored(tmp_path, replace(episode, termination="fault", score=None), phase="train")
    stored(tmp_path, episode, phase="val")
    samples, stats = built(tmp_path, tmp_path, phase="train", skip_failed_steps=True)
    assert [sample.reply.content for sample in samples] == ["up", "left", "down"]
    assert stats.skipped == {
        "the step failed": 1,
        "an opponent's": 4,
        "the episode faulted": 4,
        "of another phase": 4,
    }


def test_held_out_episodes_are_learned_only_when_asked_for(tmp_path):
    run, episode = tmp_path / "run", played("text")[0]
    with pytest.raises(DataError, match="--phase eval"):
        built(stored(run, episode, phase="eval"), tmp_path)
    for phase in ("train", "val", "test", "rollout"):
        stored(run, episode, phase=phase)
    export(read_episodes(run), tmp_path / "all.jsonl", phase="all")
    for source in (run, tmp_path / "all.jsonl"):
        samples, stats = built(source, tmp_path)
        assert (len(samples), [*stats.skipped.values()]) == (8, [4, 4, 4])
        assert [len(built(source, tmp_path, phase=p)[0]) for p in ("val", "all")] == [4, 20]


def test_exported_logs_and_validation_files_stay_held_out(tmp_path):
    episode = played("phone")[0]
    run = stored(stored(tmp_path / "run", episode, phase="eval"), episode)
    export(read_episodes(run), tmp_path / "logs", "mobileworld")
    assert [len(built(tmp_path / "logs", tmp_path, phase=p)[0]) for p in (None, "all")] == [7, 14]
    chats = write_rows(tmp_path / "chats.jsonl", [chat(str(n), "ok") for n in range(10)])
    train, _ = built(chats, tmp_path / "first", val_fraction=0.5)
    assert built(tmp_path / "first", tmp_path)[0] == train
    assert len(built(tmp_path / "first/out/set.val.jsonl", tmp_path)[0]) == 10 - len(train)


@pytest.mark.parametrize("output_format", FORMATS)
def test_a_failed_episode_is_marked_as_such(output_format, tmp_path):
    episode = played("text")[0]
    stored(tmp_path, episode, ended_by(Failure("it raised"), episode))
    built(tmp_path, tmp_path, output_format=output_format)
    found = SampleFile(tmp_path / "out/set.jsonl").demonstrations
    assert [(d.failed, d.score) for d in found] == [(False, episode.score), (True, 0)]


def test_an_image_that_a_trainer_would_refuse_is_not_written(tmp_path):
    [own] = (episode := played("text")[0]).trajectories
    shown = Message("user", "Look", (Image(b"no image", "image/png"),))
    turn = replace(own.turns[0], chat=replace(own.turns[0].chat, suffix=(shown,)))
    stored(tmp_path, replace(episode, trajectories=(replace(own, turns=(turn,)),)))
    with pytest.raises(DataError, match="episode 1: the image is damaged"):
        built(tmp_path, tmp_path)


@pytest.mark.parametrize("output_format", FORMATS)
def test_episodes_share_a_task_only_with_the_same_environment_and_start(output_format, tmp_path):
    one = replace(played("text")[0], score=0.25)
    others = [
        replace(one, task=replace(one.task, **change)) for change in ({"seed": 7}, {"env": "B"})
    ]
    stored(tmp_path, one, replace(one, score=1.0), *others)
    built(tmp_path, tmp_path, output_format=output_format)
    found = SampleFile(tmp_path / "out/set.jsonl").demonstrations
    assert [(d.score, d.steps) for d in found] == [(0.25, 4), (1.0, 4), (0.25, 4), (0.25, 4)]
    assert found[0].task == found[1].task
    assert len({d.task for d in found}) == 3


def test_images_are_not_shrunk_under_replies_that_name_pixels(tmp_path):
    stored(tmp_path, play(DIMMER, Script(str(Action("click", 27, 60))), Agent()))
    with pytest.raises(ConfigError, match="name pixels"):
        built(tmp_path, tmp_path, max_image_side=60)
