import sqlite3
from functools import partial

import pytest

from envhub import ConfigError, DataError
from envhub.agents import (
    Agent,
    EpisodeStore,
    FileMemory,
    RunningSummary,
    StepReward,
    TokenBudget,
    Window,
    as_messages,
    as_tokens,
    summarise,
)
from envhub.integrations.transformers import TransformersSampler
from tests.support.scripts import Script, play
from tests.support.sums import ROWS, SUMS
from tests.support.tiny import tiny_policy

sokoban = partial(play, "envhub/Sokoban-v0", env_kwargs={"max_episode_steps": 6})
SHORT = {"system_prompt": "", "turn_prompt": "{observation}", "constrain": True}


def test_a_token_budget_keeps_as_many_turns_as_fit():
    sampler = TransformersSampler(tiny_policy())

    def lengths(memory):
        turns = sokoban(sampler, Agent(memory=memory, **SHORT)).turns
        return [len(turn.tokens.prompt_ids) for turn in turns]

    whole = lengths(None)
    within = lengths(TokenBudget(whole[2] + 10))
    assert within[:3] == whole[:3]
    assert all(whole[1] + 10 < length <= whole[2] + 10 for length in within[3:])
    assert lengths(TokenBudget(whole[2]))[2] == whole[2]
    assert lengths(TokenBudget(whole[2] - 1))[2] < whole[2]
    assert lengths(TokenBudget(whole[0] - 1)) == []


def test_a_summary_is_a_turn_that_takes_the_place_of_those_before(tmp_path):
    script = Script("a", "b", "FIRST", "c", "d", "SECOND", "e", "f")
    episode = sokoban(script, Agent(memory=RunningSummary(every=2)))
    assert [turn.aside for turn in episode.turns] == [False, False, True] * 2 + [False, False]
    said = [[m.content for m in r.messages if m.role == "assistant"] for r in script.requests]
    assert said == [[], ["a"], ["a", "b"], [], ["c"], ["c", "d"], [], ["e"]]
    notes = [request.messages[1].content for request in script.requests]
    assert ["FIRST" in note for note in notes] == [False] * 3 + [True] * 3 + [False] * 2
    assert "SECOND" in notes[-1]
    assert (summarise([episode]).turns, summarise([episode]).model_calls) == (6, 8)
    assert sum(StepReward(1)(episode, episode.trajectories[0])) == 6
    assert as_messages(episode)[5].content == "FIRST"
    with EpisodeStore(tmp_path / "store", create=True) as store:
        store.add([episode])
        assert [*store.episodes()] == [episode]


@pytest.mark.parametrize(
    ("memory", "count"), [(None, 1), (Window(0), 6), (RunningSummary(every=3, max_tokens=4), 2)]
)
def test_rows_of_tokens_hold_each_sampled_token_once_after_its_own_prompt(memory, count):
    episode = sokoban(TransformersSampler(tiny_policy()), Agent(memory=memory, **SHORT))
    rows = as_tokens(episode)
    found = [
        (r.ids[: n + 1], r.logprobs[n]) for r in rows for n, is_ in enumerate(r.sampled) if is_
    ]
    records = [turn.tokens for turn in episode.turns]
    assert len(rows) == count
    assert found == [
        ([*r.prompt_ids, *r.response_ids[: n + 1]], p)
        for r in records
        for n, p in enumerate(r.logprobs)
    ]


def test_a_file_memory_shows_the_best_of_like_training_tasks_but_no_tasks_own(tmp_path):
    questions = ["Count the red hats", "Name a lake", "Count the blue hats"]
    tasks = [{"question": q, "answer": "3", "split": "train"} for q in questions]
    tasks += [ROWS[0] | {"split": "test"}, {"question": "Count hats", "answer": 1, "split": "val"}]

    def note(task, reply, split="train", **settings):
        memory, script = FileMemory(str(tmp_path / "a/memory"), 1, **settings), Script(reply)
        play(
            SUMS, script, Agent(memory=memory), task=task, split=split, env_kwargs={"tasks": tasks}
        )
        return script.requests[0].messages[1].content

    assert note(0, "answer[3]") == "Count the red hats"
    assert note(0, "answer[4]") == "Count the red hats"
    assert note(1, "answer[4]") == "Name a lake"
    assert "red hats" in note(0, "answer[1]", split="val")
    assert "red hats\nYou played: answer[3]\nIt scored 1 of 1." in note(2, "answer[5]")
    assert "answer[5]" in note(2, "answer[5]", same_task=True)
    db = sqlite3.connect(tmp_path / "a/memory")
    assert [
        row[0] for row in db.execute("SELECT instruction FROM episodes ORDER BY id")
    ] == questions
    db.close()


def test_another_file_is_not_taken_for_a_memory(tmp_path):
    EpisodeStore(tmp_path / "store", create=True).close()
    with pytest.raises(DataError, match="is not an agent's memory"):
        play(SUMS, Script(), Agent(memory=FileMemory(str(tmp_path / "store"))))
    with pytest.raises(ConfigError, match="one of the two"):
        Agent(history=1, memory=Window())


def test_a_summary_that_is_cut_off_in_its_reasoning_replaces_no_turn():
    script = Script("a", "b", "<think>So far", "c", "d", "SUMMARY", "e")
    sokoban(script, Agent(memory=RunningSummary(every=2)))
    said = [
        "".join(m.content for m in r.messages if m.role == "assistant") for r in script.requests
    ]
    assert said == ["", "a", "ab", "ab", "abc", "abcd", "", "e"]
    assert "SUMMARY" in script.requests[-1].messages[1].content
