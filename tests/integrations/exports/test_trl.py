"""The rows of a TRL file, as `datasets` loads them."""

import json
from dataclasses import replace

import datasets
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from envhub import ConfigError, DataError
from envhub.agents import Agent, EpisodeStore, TaggedAction, ToolCalls
from envhub.agents.runtime.failures import ended_by
from envhub.cli import main
from envhub.errors import Failure, ModelError
from envhub.integrations.exports import export
from envhub.integrations.exports.trl.numbers import with_exact_numbers
from envhub.integrations.strands import Recorder
from tests.integrations.datasets.inputs import arguments_of, built
from tests.support.scripts import Script, play
from tests.support.strands_parts import add, agent, call
from tests.support.sums import SUMS
from tests.support.templates import template_policy

PICTURE = {"image": {"format": "png", "source": {"bytes": b"pixels"}}}


def chatting(*replies, task=0, **settings):
    return play(SUMS, Script(*replies), Agent(**settings), task=task)


def calling(*replies):
    return chatting(*replies, reply_format=ToolCalls(), max_actions=2)


def lines(path):
    return [*map(json.loads, path.read_text().splitlines())]


def load(path, **options):
    return datasets.Dataset.from_json(str(path), cache_dir=str(path.parent / "cache"), **options)


def texts(path, *columns):
    return [tuple(row[column][0]["content"] for column in columns) for row in lines(path)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trl.jsonl"


def test_a_row_is_one_prompt_and_its_reply(path):
    episode = chatting("spell[0]", "spell[1]", "answer[2]", history=1)
    export([episode], path, "trl")
    for row, turn in zip(lines(path), episode.turns, strict=True):
        assert [*row] == ["prompt", "completion", "metadata"]
        said = [(m["role"], m["content"]) for m in row["prompt"] + row["completion"]]
        assert said == [(m.role, m.content) for m in turn.chat.messages]


def test_rows_load_unchanged_whatever_the_first_block_holds(path):
    day = replace(chatting("2024-01-01"), score=None)
    arguments = [{"a": 1, "b": 2.5}, {"b": "2024-01-01", "a": [1, 0.5, None]}, {}]
    tools = calling(*(f"<think>Hm.</think>{call('add', **a)}" for a in arguments), "2")
    export([*[day] * 40, tools], path, "trl")
    assert "tool_calls" not in path.read_text()[:8192]
    rows = [*load(path, chunksize=4096)]
    assert json.dumps(rows) == json.dumps(lines(path))
    assert [r["completion"][0]["tool_calls"][0]["function"]["arguments"] for r in rows[40:43]] == (
        arguments
    )
    assert json.loads(rows[40]["tools"])[0]["function"]["name"] == "add"


def test_a_lone_surrogate_is_replaced(path):
    export([chatting("a\ud800b", "answer[2]")], path, "trl")
    assert load(path)[0]["completion"][0]["content"] == "a\ufffdb"


@given(st.integers(-(2**63), 2**64 - 1) | st.floats(-1e30, 1e30).map(lambda n: float(f"{n:.12g}")))
@example(0.3)
@example(0.1234567890123457)
@example(-7e-12)
def test_a_number_loads_unchanged(number):
    assume(abs(number) > 1e-200)
    plain = {"role": "assistant", "content": "é"}
    rows = [{"completion": [m]} for m in (plain, plain | {"tool_calls": [{"a": [number]}]})]
    [written] = [*with_exact_numbers(rows, [])][1]["completion"]
    feature = datasets.Json()
    stored = feature.encode_example(written)
    assert [feature.decode_example(stored), json.loads(stored)] == rows[1]["completion"] * 2


def arguments_in(rows, column):
    calls = (call for row in rows for m in row[column] for call in m.get("tool_calls", ()))
    return [call["function"]["arguments"]["a"] for call in calls]


def test_a_call_with_a_price_is_kept_and_loads_exactly(path):
    prices = [0.3, 0.7, 2.5, 0.123456789012]
    stats = export([calling(*(call("add", a=a, b=0) for a in prices), "2")], path, "trl")
    rows = [*load(path)]
    assert arguments_in(rows, "completion") == arguments_in(rows[-1:], "prompt") == prices
    assert not any("last digits" in note for note in stats.notes)
    samples, _ = built(path, path.parent)
    assert [arguments_of(sample)["a"] for sample in samples[:-1]] == prices


def test_a_column_of_nothing_but_such_calls_still_loads_as_messages(path):
    def attempt(price, score, seed):
        episode = calling(call("add", a=price, b=0), "2")
        return replace(episode, score=score, task=replace(episode.task, seed=seed))

    episodes = [attempt(price, score, n) for n in range(3) for price, score in ((0.3, 1), (0.5, 0))]
    stats = export(episodes, path, "trl", pairs=True)
    assert arguments_in(load(path), "chosen") == [pytest.approx(0.3), 0.3, 0.3]
    assert "The first row's 'chosen'" in stats.notes[0]


def test_reasoning_stays_in_the_text_if_the_prompt_asks_for_its_tags(path):
    asked = chatting("<think>Hm.</think><action>answer[2]</action>", reply_format=TaggedAction())
    export([chatting("<think>Hm.</think>\nanswer[2]"), asked], path, "trl")
    apart, inline = (row["completion"][0] for row in lines(path))
    assert apart == {"role": "assistant", "content": "answer[2]"} | dict.fromkeys(
        ("reasoning_content", "thinking"), "Hm."
    )
    assert (inline["content"], "reasoning_content" in inline) == (asked.turns[0].reply, False)


def test_a_broken_call_is_only_history_and_its_result_is_a_users(path):
    broken = '<tool_call>\n{"name": "add", "arguments": {"a": \n</tool_call>'
    stats = export([calling(broken, "2")], path, "trl")
    [row] = lines(path)
    assert row["prompt"][2] == {"role": "assistant", "content": broken}
    assert [m["role"] for m in row["prompt"]] == ["system", "user", "assistant", "user"]
    assert stats.notes[0] == "Turns left out because the reply has a malformed tool call: 1"


def test_a_reply_that_is_cut_off_in_its_reasoning_is_never_the_one_to_learn(path):
    late = chatting("<think>Hm, and", "answer[2]")
    export([late], path, "trl")
    assert texts(path, "completion") == [("answer[2]",)]
    with pytest.raises(DataError, match="cut off in its reasoning"):
        export([late, chatting("answer[3]")], path, "trl", pairs=True)
    export([replace(late, score=0.0), chatting("answer[2]")], path, "trl", pairs=True)
    assert texts(path, "chosen") == [("answer[2]",)]


def test_a_reply_that_branches_share_has_one_row(path):
    def branch(answer, nodes):
        [own] = (episode := chatting("spell[0]", answer)).trajectories
        turns = tuple(replace(t, node=node) for t, node in zip(own.turns, nodes, strict=True))
        return replace(episode, trajectories=(replace(own, turns=turns),))

    export([branch("answer[1]", (1, 2)), branch("answer[2]", (1, 3))], path, "trl")
    assert texts(path, "completion") == [("spell[0]",), ("answer[1]",), ("answer[2]",)]


def test_what_trl_would_learn_wrongly_is_left_out_by_name(path):
    with Recorder() as recorder:
        recorder.attach(agent(["A cat."]))([{"text": "What?"}, PICTURE])
        recorder.attach(agent(["A cat."], add))([{"text": "What?"}, PICTURE])
        picture, with_tools = recorder.episodes()
    good = chatting("answer[2]")
    episodes = [good, picture, with_tools, calling(call("add", a=2**70, b=2), "2")]
    episodes += [ended_by(Failure("it raised"), good), replace(good, termination="fault")]
    stats = export(episodes, path, "trl")
    assert stats.episodes == 1
    assert stats.skipped == {
        "with images, which need a file of their own (--images)": 1,
        "with images and tools, which TRL can't take together": 1,
        "with a number in a call that `datasets` can't hold": 1,
        "failed": 1,
        "faulted": 1,
    }
    assert export(episodes, path, "trl", images=True).skipped["without images"] == 2
    assert [row["images"] for row in lines(path)] == [["data:image/png;base64,cGl4ZWxz"]]


def test_a_model_whose_template_shows_one_call_gets_no_reply_with_two(path):
    template_policy("gptoss").save(model := path.parent / "model")
    one = call("add", a=0, b=2)
    stats = export([calling(one + one, "2"), calling(one, "2")], path, "trl", model=model)
    assert (stats.episodes, "several calls" in next(iter(stats.skipped))) == (1, True)
    with pytest.raises(ModelError, match="does not exist"):
        export([calling("2")], path, "trl", model=path.parent / "missing")


def test_a_pair_is_where_a_better_and_a_worse_episode_part_ways(path, capsys):
    good = chatting("spell[0]", "spell[1]", "answer[2]")
    bad = chatting("spell[0]", "spell[2]", "answer[3]")
    failed = ended_by(Failure("it raised"), chatting("spell[9]"))
    half = replace(chatting("answer[2.0]"), score=0.5)
    alone = [chatting("answer[0]", task=1), replace(bad, task=replace(bad.task, seed=77))]
    unscored = [replace(bad, score=None), replace(bad, termination="fault")]
    with EpisodeStore(store := path.parent / "episodes.sqlite", create=True) as opened:
        opened.add([failed, half, good, bad, *alone, *unscored])
    command = ["export", str(store), f"--output={path}", "--format=trl", "--pairs"]
    assert main(command) == 0
    assert texts(path, "chosen", "rejected") == [
        ("spell[1]", "spell[2]"),
        ("answer[2.0]", "spell[9]"),
    ]
    row = lines(path)[0]
    assert [m["content"] for m in row["prompt"]] == [m.content for m in good.turns[1].chat.prompt]
    assert (row["metadata"]["chosen_score"], row["metadata"]["rejected_score"]) == (1, 0)
    printed = capsys.readouterr().out
    for count in ("Wrote 4 episodes, in 2 rows", "2 in no pair", "1 faulted", "1 without a reward"):
        assert count in printed
    for flag in ("--min-gap=0.6", "--pairs-per-task=1"):
        assert main([*command, flag]) == 0
        assert texts(path, "chosen", "rejected") == [("spell[1]", "spell[2]")]


def test_episodes_that_differ_first_in_a_prompt_or_only_in_their_score_make_no_pair(path):
    good = chatting("answer[2]")
    for bad in (replace(good, score=0.0), chatting("answer[3]", system_prompt="Be wrong.")):
        with pytest.raises(DataError, match="2 in no pair"):
            export([good, bad], path, "trl", pairs=True)


def test_a_recorder_exports_pairs_of_calls(path):
    with Recorder() as recorder:
        for b, reward in ((2, 1), (3, 0)):
            script = [[("add", {"a": 1, "b": 1})], [("add", {"a": 2, "b": b})], "Done."]
            recorder.attach(agent(script, add))("Sum.")
            recorder.reward(reward)
        assert recorder.export(path, "trl", pairs=True).rows == 1
    [row] = lines(path)
    *_, caller, result = row["prompt"]
    assert (result["tool_call_id"], result["name"]) == (caller["tool_calls"][0]["id"], "add")
    calls = [row[side][0]["tool_calls"][0]["function"] for side in ("chosen", "rejected")]
    assert [function["arguments"] for function in calls] == [{"a": 2, "b": 2}, {"a": 2, "b": 3}]


@pytest.mark.parametrize(
    ("format", "options", "cause"),
    [
        ("openai", {"pairs": True}, "settings of the trl format"),
        ("trl", {"min_gap": 0.5}, "add --pairs"),
        ("trl", {"pairs": True, "min_score": 1}, "use min_gap"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(path, format, options, cause):
    with pytest.raises(ConfigError, match=cause):
        export([], path, format, **options)
