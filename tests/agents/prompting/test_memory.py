import sqlite3
from functools import partial

import pytest

from envhub import ConfigError, DataError
from envhub.agents import (
    Agent,
    EpisodeStore,
    FileMemory,
    RewrittenMemory,
    RunningSummary,
    StepReward,
    TokenBudget,
    TokenSummary,
    ToolCalls,
    Window,
    as_messages,
    as_tokens,
    summarise,
)
from envhub.agents.prompting.recall import warn_of_crowded_memory, warn_of_trimming
from envhub.agents.sampling.sampler import PromptTooLong
from envhub.cli import main
from envhub.integrations.exports import read_episodes
from envhub.integrations.transformers import TransformersSampler
from envhub.lightning_modules import fit
from tests.support import toys  # noqa: F401
from tests.support.runs import TINY, metrics
from tests.support.scripts import Rule, Script, play
from tests.support.strands_parts import call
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
    ("memory", "count"),
    [
        *((None, 1), (Window(0), 6), (RunningSummary(every=3, max_tokens=4), 2)),
        (RewrittenMemory(max_tokens=4), 12),
    ],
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


def shown(request):
    return " | ".join(message.content for message in request.messages)


def counting(script, memory):
    return play("Plain-v0", script, Agent(memory=memory, turn_prompt="{observation}"))


def test_a_rewritten_memory_is_all_that_is_left_of_the_past():
    script = Script("ONE", "yes", "TWO", "no", "<think>Hm", "maybe", "FOUR", "yes")
    episode = counting(script, RewrittenMemory(prompt="Write."))
    task = episode.instruction
    assert (episode.success, [t.aside for t in episode.turns]) == (True, [True, False] * 4)
    assert all(task in shown(request) for request in script.requests)
    stale = "Your memory: TWO\nYour last action: no\n\nsaid 1"
    assert [shown(request).split(" | ", 1)[1] for request in script.requests] == [
        f"{task}\n\nWrite.",
        f"Your memory: ONE\n\n{task}",
        "Your memory: ONE\nYour last action: yes\n\nsaid 1\n\nWrite.",
        "Your memory: TWO\n\nsaid 1",
        f"{stale}\n\nWrite.",
        stale,  # the rewriting was cut off, so nothing is forgotten until the next
        f"{stale} | maybe | said 1\n\nWrite.",
        "Your memory: FOUR\n\nsaid 1",
    ]


@pytest.mark.parametrize(
    ("reply_format", "actions"),
    [
        (None, ["spell[2]", "answer[two]"]),
        (ToolCalls(), [call("spell", digit=2), call("answer", text="two")]),
    ],
)
def test_a_rewritten_memory_keeps_the_task_and_the_latest_result_of_a_tool(reply_format, actions):
    script = Script("ONE", actions[0], "TWO", actions[1])
    episode = play(SUMS, script, Agent(memory=RewrittenMemory(), reply_format=reply_format))
    assert all(episode.instruction in shown(request) for request in script.requests)
    assert [request.messages[-1].role for request in script.requests] == ["user"] * 4
    assert all("\n\ntwo" in request.messages[-1].content for request in script.requests[2:])


def test_a_summary_by_tokens_is_written_just_when_the_prompt_would_be_too_long():
    sampler = TransformersSampler(tiny_policy())

    def played(memory):
        turns = sokoban(sampler, Agent(memory=memory, **SHORT)).turns
        return [(turn.aside, len(turn.tokens.prompt_ids)) for turn in turns]

    whole = played(None)
    for limit, first in ((whole[3][1], 4), (whole[3][1] - 1, 3)):
        turns = played(TokenSummary(tokens=limit, max_tokens=4))
        assert turns[:first] == whole[:first]
        assert turns[first][0]
        assert all((length > limit) == aside for aside, length in turns)
    assert [aside for aside, _ in played(TokenSummary(tokens=1, max_tokens=4))][:4] == [0, 1, 0, 1]


@pytest.mark.parametrize(
    "memory",
    [
        RewrittenMemory(prompt="Write."),
        RunningSummary(prompt="Write.", every=1),
        TokenSummary(prompt="Write.", tokens=1),
    ],
)
def test_a_memory_is_not_replaced_by_a_writing_that_has_no_room_for_it(memory, caplog):
    texts = ["KEPT", "LOST"]

    def reply(request):
        if not shown(request).endswith("Write."):
            return "up"
        if "KEPT" in shown(request):
            raise PromptTooLong
        return texts.pop(0)

    warn_of_crowded_memory.cache_clear()
    sampler = Rule(reply)
    episode = sokoban(sampler, Agent(memory=memory))
    assert [turn.reply for turn in episode.turns if turn.aside] == ["KEPT"]
    assert len(episode.turns) == 7
    assert "KEPT" in shown(sampler.requests[-1])
    assert caplog.text.count("could not write its memory") == 1


def test_a_summary_by_tokens_is_written_before_a_lower_limit_trims_anything(caplog):
    sampler = TransformersSampler(tiny_policy())
    longer = partial(sokoban, sampler, env_kwargs={"max_episode_steps": 12})
    limit = len(longer(Agent(**SHORT)).turns[6].tokens.prompt_ids)
    warn_of_trimming.cache_clear()
    memory = TokenSummary(tokens=100_000, max_tokens=4)
    turns = longer(Agent(memory=memory, max_prompt_tokens=limit, **SHORT)).turns
    assert 1 < sum(turn.aside for turn in turns) < 6
    assert "too long" not in caplog.text


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "flag", "settings"),
    [("RewrittenMemory", "rewrite", {}), ("TokenSummary", "token-summary", {"tokens": 30})],
)
def test_fit_trains_on_what_the_model_writes_and_eval_plays_it(name, flag, settings, tmp_path):
    settings = settings | {"max_tokens": 3}
    overrides = {
        "model.agent.memory": {"class_path": name, "init_args": settings},
        "model.agent.history": None,
        "data.env": "tests.support.toys:Chatty-v0",
        "data.env_kwargs": None,
        "data.isolation": "inline",
        "data.groups": 1,
    }
    trainer = {"default_root_dir": str(tmp_path), "max_steps": 1, "limit_val_batches": 0}
    model = fit(TINY, overrides, trainer=trainer | {"accelerator": "cpu"}).model
    episodes = [*read_episodes(tmp_path)]
    for episode in episodes:
        written = [turn for turn in episode.turns if turn.aside]
        assert {turn.advantage for turn in written} == {episode.turns[-1].advantage} != {0}
    sampled = sum(len(turn.tokens.response_ids) for e in episodes for turn in e.turns)
    assert metrics(tmp_path)[0]["tokens/sampled"] == sampled

    named = ["--memory", flag, *(f"{key}={value}" for key, value in settings.items())]
    for number, flags in enumerate(([], named)):  # the model brings its memory along
        flags += ["--tasks=2", "--isolation=inline", f"--output={tmp_path}/{number}"]
        assert main(["eval", f"--model={model}", *flags]) == 0
    saved, given = ([e.turns for e in read_episodes(tmp_path / n)] for n in "01")
    assert any(turn.aside for turn in saved[0])
    assert set(saved) == set(given)
