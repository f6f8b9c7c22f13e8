"""Preference pairs and labeled chats."""

import json
import random

import pytest

from envhub import DataError
from envhub.agents import Agent
from envhub.agents.sampling.reply_parts import parts_of
from envhub.integrations.datasets import SampleFile, validate_dataset
from envhub.lightning_modules import PairDataModule, SampleDataModule
from tests.integrations.datasets.inputs import (
    FORMATS,
    assert_refused,
    built,
    chat,
    read_everywhere,
    reply,
    said,
    shot,
    talk,
    user,
    write_rows,
)

SYSTEM = {"role": "system", "content": "Be brief."}
OPENING = [user("Hello"), reply("Hi"), user("3 + 4?")]
GOOD, BAD = reply("Seven"), reply("Nine")
SCRIPT = "\n\nHuman: Hello\n\nAssistant: Hi\n\nHuman: 3 + 4?\n\nAssistant:"
TEXTS = {"chosen": "Seven", "rejected": "Nine"}
LISTS = {"chosen": [GOOD], "rejected": [BAD]}
WHOLE = {"chosen": [*OPENING, GOOD], "rejected": [*OPENING, BAD]}
SHAPES = {
    "ShareGPT": {
        "conversations": [said("human", "Hello"), said("gpt", "Hi"), said("human", "3 + 4?")],
        "chosen": said("gpt", "Seven"),
        "rejected": said("gpt", "Nine"),
    },
    "Alpaca": {"instruction": "3 + 4?", "input": "", "history": [["Hello", "Hi"]], **TEXTS},
    "explicit": {"prompt": OPENING, **LISTS},
    "explicit texts": {"prompt": OPENING, **TEXTS},
    "implicit": WHOLE,
    "repeated prompt": {"prompt": OPENING, **WHOLE},
    "UltraFeedback": {"prompt": "Hello", "messages": WHOLE["chosen"], "score_chosen": 4} | WHOLE,
    "copy for SFT": {"messages": WHOLE["chosen"], **TEXTS},
    "transcripts": {"chosen": f"{SCRIPT} Seven", "rejected": f"{SCRIPT} Nine"},
    "transcript as prompt": {"prompt": SCRIPT, "response": "Seven", **TEXTS},
    "ms-swift": {"messages": WHOLE["chosen"], "rejected_response": "Nine"},
    "ms-swift, whole": {"messages": WHOLE["chosen"], "rejected_messages": WHOLE["rejected"]},
    "ms-swift, flat": {"query": "3 + 4?", "history": [["Hello", "Hi"]], "response": "Seven"}
    | {"rejected_response": "Nine"},
    "OpenAI": {"input": {"messages": OPENING}, "preferred_output": [GOOD]}
    | {"non_preferred_output": [BAD]},
    "as JSON text": {
        key: json.dumps(value) for key, value in ({"prompt": OPENING} | LISTS).items()
    },
}


def pairs_in(path):
    """The replies of each pair that DPO would train on."""
    feed = PairDataModule(str(path), batch_size=999).train_dataloader()
    return sorted(tuple(tuple(s.reply.content for s in side) for side in p) for p in feed.batch(0))


def learned_from(path):
    feed = SampleDataModule(str(path), batch_size=999).train_dataloader()
    return sorted(sample.reply.content for [episode] in feed.batch(0) for sample in episode)


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_is_one_pair_of_the_last_replies(shape, tmp_path):
    good, bad = read_everywhere([SHAPES[shape] | {"system": "Be brief."}], tmp_path)
    prompt = [(message["role"], message["content"]) for message in (SYSTEM, *OPENING)]
    assert talk(good) == [*prompt, ("assistant", "Seven")]
    assert talk(bad) == [*prompt, ("assistant", "Nine")]
    for path in (tmp_path / "in.jsonl", tmp_path / "out/set.jsonl"):
        assert (pairs_in(path), learned_from(path)) == ([(("Seven",), ("Nine",))], ["Seven"])


@pytest.mark.parametrize(
    ("row", "prompt", "replies"),
    [
        ({"question": "3 + 4?", "system": "", **TEXTS}, "3 + 4?", ["Seven", "Nine"]),
        (
            {"chosen": "Grass is green.", "rejected": "Grass is grey."},
            "Grass is",
            [" green.", " grey."],
        ),
        (
            {"prompt": "Sum?", "chosen": "It is 7", "rejected": "It is 9"},
            "Sum?",
            ["It is 7", "It is 9"],
        ),
        ({"prompt": "Sum?", "chosen": '{"sum": 7}', "rejected": ""}, "Sum?", ['{"sum": 7}', ""]),
    ],
)
def test_a_pair_of_plain_texts(row, prompt, replies, tmp_path):
    expected = [[("user", prompt), ("assistant", text)] for text in replies]
    assert [*map(talk, read_everywhere([row], tmp_path))] == expected


def test_each_side_keeps_its_own_reasoning(tmp_path):
    row = {"prompt": "3 + 4?", "chosen": "7", "chosen_reasoning": "Add.", "reasoning": "A judge's."}
    samples = read_everywhere([row | {"rejected": reply("7", thinking="Guess.")}], tmp_path)
    assert [parts_of(sample.reply).reasoning for sample in samples] == ["Add.", "Guess."]


def steps(*texts):
    return [turn for text in texts for turn in (reply(text), user("Go on."))][:-1]


@pytest.mark.parametrize("layout", FORMATS)
def test_each_row_stays_its_own_pair(layout, tmp_path):
    sides = [("a", "b"), ("b", "c"), ("b", "a"), ("a", "c"), ("ad", "be"), ("ad", "bf"), ("a", "b")]
    tasks = [f"Task {number}" for number in range(6)]
    rows = [
        {"prompt": [user(task)], "chosen": steps("same", *good), "rejected": steps("same", *bad)}
        for task in tasks
        for good, bad in sides
    ]
    every = sorted((tuple(good), tuple(bad)) for good, bad in sides)
    source = write_rows(tmp_path / "in.jsonl", rows)
    assert pairs_in(source) == sorted(every * 6)

    _, stats = built(source, tmp_path, output_format=layout, agent=Agent(history=1))
    lines = (output := tmp_path / "out/set.jsonl").read_bytes().splitlines(keepends=True)
    output.write_bytes(b"".join(random.Random(0).sample(lines, len(lines))))
    assert (pairs_in(output), stats.written_pairs) == (sorted(every * 6), 42)

    filters = {"min_score": 1, "remove_duplicates": True, "skip_failed_steps": True}
    _, stats = built(output, tmp_path / "again", output_format=layout, val_fraction=0.5, **filters)
    assert (stats.written_pairs, stats.skipped) == (36, {"a duplicate": 12})
    counts = []
    for name in ("set.jsonl", "set.val.jsonl"):
        pairs = pairs_in(tmp_path / "again/out" / name)
        counts.append(len(pairs) // 6)
        assert pairs == sorted([*{*every}] * counts[-1])  # a prompt's pairs stay in one file
    assert sum(counts) == 6


def test_pairs_that_differ_only_in_their_images_stay_apart(tmp_path):
    prompt = [user([{"type": "image"}, {"type": "text", "text": "Shade?"}])]
    rows = [{"prompt": prompt, "images": [shot(n).data_url], **LISTS} for n in (1, 2)]
    read_everywhere(rows, tmp_path)
    feed = PairDataModule(str(tmp_path / "in.jsonl")).train_dataloader()
    shown = {tuple(side.prompt[0].images for [side] in pair) for pair in feed.batch(0)}
    assert shown == {((shot(n),), (shot(n),)) for n in (1, 2)}


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"prompt": "a", "chosen": "b", "rejected": "b"}, "no reply that the other lacks"),
        ({"chosen": WHOLE["chosen"], "rejected": OPENING}, "no reply that the other lacks"),
        ({"chosen": [user("a"), GOOD], "rejected": [user("b"), BAD]}, "different prompts"),
    ],
)
def test_a_pair_that_compares_nothing_is_left_out_and_reported(row, reason, tmp_path, caplog):
    path = write_rows(tmp_path / "in.jsonl", [row, {"prompt": "a", **TEXTS}])
    samples, stats = built(path, tmp_path)
    assert (len(samples), stats.skipped.total()) == (2, 1)
    assert pairs_in(path) == [(("Seven",), ("Nine",))]
    for report in (stats.notes[0], caplog.text, validate_dataset(path).warnings[0]):
        assert "line 1: " in report
        assert reason in report


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"messages": OPENING, "chosen": "a", "rejected": None}, "no 'rejected'"),
        ({"messages": OPENING, "rejected": "a"}, "no 'chosen'"),
        (TEXTS, "'chosen' reply has no prompt"),
        ({"task": "Add them up", "chosen": "It is 7", "rejected": "It is 9"}, "has no prompt"),
        ({"prompt": "a", "chosen": 1, "rejected": 0}, "chosen must be a valid string"),
        ({"prompt": OPENING[:2], **LISTS}, "'chosen' continues a reply"),
        ({"messages": OPENING, "chosen_text": "a", "rejected_text": "b"}, "'chosen_text'"),
        ({"messages": OPENING, "response_a": "a", "response_b": "b"}, "'response_a'"),
        ({"instruction": "a", "output": ["b", "c"]}, "which reply in 'output'"),
        ({"prompt": "a", "rejected_images": ["a.png"], **TEXTS}, "'rejected_images'"),
        (chat("a", "b", label=0.4), "'label' must be true or false"),
        (chat("a", "b", label="negative"), "'label' must be true or false"),
        ({"prompt": "a", "label": False, **TEXTS}, "a pair's 'label' is false"),
        (chat("a", "b", kto_tag="maybe"), "'kto_tag' must be true or false"),
    ],
)
def test_a_preference_that_cannot_be_read_is_refused_by_name(row, cause, tmp_path):
    assert_refused(row, cause, tmp_path)


@pytest.mark.parametrize(
    ("key", "yes", "no"),
    [
        ("label", True, False),
        ("kto_tag", 1, 0),
        ("label", "True", "False"),
        ("label", "good", "bad"),
    ],
)
def test_a_false_label_is_only_ever_the_worse_of_a_pair(key, yes, no, tmp_path):
    rows = [
        {"prompt": "3 + 4?", "response": "Nine", key: no, "score": 1},
        {"prompt": [user("3 + 4?")], "completion": [GOOD], key: yes},
        chat("2 + 2?", "Four", **{key: no}),
        chat("2 + 2?", "Four"),
    ]
    built(source := write_rows(tmp_path / "in.jsonl", rows), tmp_path, remove_duplicates=True)
    for path in (source, tmp_path / "out/set.jsonl"):
        assert learned_from(path) == ["Four", "Seven"]
        assert pairs_in(path) == [(("Seven",), ("Nine",))]
    with pytest.raises(DataError, match="other than those that failed or are rejected"):
        learned_from(write_rows(tmp_path / "bad.jsonl", rows[:1]))


def test_labeled_chats_pair_only_if_their_first_images_are_the_same(tmp_path):
    def row(text, label, first, later):
        images = [shot(first).data_url, shot(later).data_url]
        return chat("<image>Shade?", text, "<image>Now?", "!", label=label, images=images)

    rows = [row("a", True, 1, 3), row("b", False, 1, 4), row("c", True, 2, 3)]
    rows += [row("d", False, 5, 3)]
    assert pairs_in(write_rows(tmp_path / "in.jsonl", rows)) == [(("a", "!"), ("b", "!"))]


@pytest.mark.parametrize("fields", [{"rejected": True}, {"metadata": {"label": False}}])
def test_a_chat_may_be_rejected_in_other_places(fields, tmp_path):
    rows = [chat("a", "b", **fields), chat("a", "c")]
    assert learned_from(write_rows(tmp_path / "in.jsonl", rows)) == ["c"]


@pytest.mark.parametrize(
    ("text", "label"), [("b", "math"), ("It is negative.", "negative"), ("0", 0), ("So 4.", "4")]
)
def test_a_label_that_is_a_topic_or_the_answer_is_noted(text, label, tmp_path):
    _, stats = built(write_rows(tmp_path / "in.jsonl", [chat("a", text, label=label)]), tmp_path)
    [episode] = SampleFile(tmp_path / "out/set.jsonl").demonstrations
    assert (episode.failed, episode.score) == (False, None)
    assert "'label'" in stats.notes[0]


@pytest.mark.parametrize(
    ("flawed", "cause"),
    [
        (reply("<think>Hm, and"), "cut off in its reasoning"),
        (reply('<tool_call>{"name": "sky", "argu</tool_call>'), "malformed tool call"),
        (reply("", function_call={"name": "sky", "arguments": '{"town": "U'}), "malformed"),
    ],
)
def test_sft_leaves_out_a_flawed_reply_and_dpo_compares_it(flawed, cause, tmp_path):
    def taught(data):
        feed = data.train_dataloader()
        return sorted([len(episode) for episode in example] for example in feed.batch(0))

    row = {"messages": [user("a"), flawed, user("c"), reply("d")], "tools": [{"name": "sky"}]}
    [sample], stats = built(write_rows(tmp_path / "in.jsonl", [row]), tmp_path)
    assert (sample.reply.content, len(sample.prompt), cause in str(stats.skipped)) == ("d", 3, True)
    rows = [row | {"score": 0}, chat("a", "b", score=1)]
    _, stats = built(source := write_rows(tmp_path / "in.jsonl", rows), tmp_path)
    assert cause in stats.notes[0]
    for path in map(str, (source, tmp_path / "out/set.jsonl")):
        assert taught(SampleDataModule(path)) == [[1], [1]]
        assert taught(PairDataModule(path)) == [[1, 2]]
    with pytest.raises(DataError, match="has only replies that are cut off"):
        learned_from(write_rows(source, [row | {"messages": row["messages"][:2]}]))
