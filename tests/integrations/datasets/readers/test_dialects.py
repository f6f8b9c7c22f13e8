"""Other tools' columns, masks and reasoning, and text that only looks like a ReAct trace."""

import pytest

from envhub.agents.sampling.reply_parts import parts_of
from envhub.integrations.datasets import SampleFile
from tests.integrations.datasets.inputs import (
    assert_refused,
    built,
    chat,
    read_everywhere,
    reply,
    said,
    talk,
    user,
    write_rows,
)

LOOKALIKE = '[{"role": "user", "content": "a"}]'


def texts(sample):
    return [text for _, text in talk(sample)]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"instruction": "Add.", "input": "3, 4", "output": "7"}, [["Add.\n3, 4", "7"]]),
        ({"instruction": "Add.", "input": float("nan"), "output": "7"}, [["Add.", "7"]]),
        ({"instruction": "Add.", "context": "3, 4", "response": "7"}, [["Add.\n3, 4", "7"]]),
        (
            {"instruction": "c", "output": "d", "system": "s", "history": [["a", "b"]]},
            [[*"sab"], [*"sabcd"]],
        ),
        ({"instruction": "a", "input": "b", "prompt": "a: b", "output": "c"}, [["a: b", "c"]]),
        ({"prompt": "a", "response": "b", "system": "s"}, [[*"sab"]]),
        ({"question": "a", "response": "b", "system_prompt": "s"}, [[*"sab"]]),
        ({"prompt": "Grass is", "completion": " green."}, [["Grass is", " green."]]),
        ({"prompt": chat(*"abc")["messages"], "completion": [reply("d")]}, [[*"abcd"]]),
        (
            {"prompt": [user("a")], "completion": [reply("b"), user("c"), reply("d")]},
            [[*"ab"], [*"abcd"]],
        ),
        ({"input": [user("a")], "output": "b", "reasoning": "off"}, [[*"ab"]]),
        (chat("a", "b", preferred_language="en"), [[*"ab"]]),
        (chat("a", "b", rejected=False, rejected_model="m", attention_mask=[1]), [[*"ab"]]),
        (chat("a", "b", reasoning="It is right.", score=1, loss=0.4), [[*"ab"]]),
        ({"instruction": "Add 4.", "input": 3, "output": 7}, [["Add 4.\n3", "7"]]),
        ({"messages": [reply("a"), user("b"), reply("c")]}, [[*"abc"]]),
        ({"messages": [user("a"), reply("b", recipient="all", constraints=[1])]}, [[*"ab"]]),
        (
            {"instruction": "Check.", "input": LOOKALIKE, "output": LOOKALIKE},
            [[f"Check.\n{LOOKALIKE}", LOOKALIKE]],
        ),
        (chat("a", response="b"), [[*"ab"]]),
        (chat("a", "b", prompt="a", response="b"), [[*"ab"]]),
        ({"conversation": [{"system": "s", "input": "a", "output": "b"}]}, [[*"sab"]]),
        ({"conversation": [{"human": "a", "assistant": "b"}]}, [[*"ab"]]),
        ({"messages": [user("a", value=None), said("gpt", "b", content=None)]}, [[*"ab"]]),
        ({"messages": [user("a"), reply(None, refusal="No.")]}, [["a", "No."]]),
    ],
)
def test_the_columns_of_a_prompt_and_its_reply(row, expected, tmp_path):
    assert [*map(texts, read_everywhere([row], tmp_path))] == expected


def test_alpaca_from_a_spreadsheet(tmp_path):
    lines = ["My data", "Instruction;Input;Output;History;KTO tag", "c;;d;[['a', 'b']];TRUE"]
    (path := tmp_path / "in.csv").write_text("\n".join([*lines, "e;;;;", "f;;g;;FALSE"]))
    samples, stats = built(path, tmp_path)
    assert [*map(texts, samples)] == [[*"ab"], [*"abcd"], [*"fg"]]
    assert stats.skipped == {"the 'output' is empty": 1}
    assert [d.failed for d in SampleFile(tmp_path / "out/set.jsonl").demonstrations] == [
        False,
        True,
    ]


def masked(first, second=(), **columns):
    return {
        "messages": [user("a"), reply("b", **first), user("c"), reply("d", **dict(second))]
    } | columns


@pytest.mark.parametrize(
    "row",
    [
        *(masked({key: 0}, {key: 1}) for key in ("weight", "loss_mask", "step_loss_mask")),
        *(masked({key: False}, {key: None}) for key in ("loss", "train", "training", "trainable")),
        masked({"loss_weight": 0.0}, {"loss_weight": 1.0}),
        masked({"train": "False"}, {"train": "true"}),
        masked({"label": False}, {"label": True}),
        masked({"label": 0}, {"label": 1}),
        masked({}, labels=[False, True]),
        masked({"masked": True}, {"masked": False}),
        masked({"loss_mask": [0, 0]}, {"loss_mask": [1]}),
        masked({"content": [{"type": "text", "text": "b", "train": False}]}),
        masked({}, loss_mask=[0, 0, 0, 1]),
        masked({}, loss_mask="[false, true]"),
        masked({}, mask_history=True, mask="User"),
    ],
)
def test_a_masked_reply_is_only_history(row, tmp_path):
    assert [*map(texts, read_everywhere([row], tmp_path))] == [[*"abcd"]]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (masked({"weight": 0.5}), "'weight' must be 0, 1"),
        (masked({"loss_mask": [0, 1]}), "'loss_mask' must be 0, 1"),
        (masked({"train_detail": [{"end_offset": 1, "train": False}]}), "'train_detail' masks"),
        (masked({"content": [{"text": "b", "train": False}, {"text": "!"}]}), "different masks"),
        (masked({"mask": True}), "what 'mask' masks"),
        (masked({"ignore_loss": True}), "what 'ignore_loss' masks"),
        (masked({"should_train": "no"}, {"should_train": 1}), "what 'should_train' masks"),
        (masked({}, train_on_last=True), "what 'train_on_last' masks"),
        (masked({}, completion_mask=[0, 0, 1, 1, 1]), "what 'completion_mask' masks"),
        (masked({"rationale": "Hm."}), "'rationale' seems to be its reasoning"),
        (masked({}, loss_mask=[0, 0, 0, 1, 1]), "'loss_mask' has 5 values for 4 messages"),
        (masked({"recipient": "python"}), "'recipient'"),
        (masked({"thinking": 3}), "'thinking' must be the text"),
        (chat("<video>a", "b", videos=["a.mp4"]), "'videos'"),
        ({"prompt": [user("a"), reply("b")], "completion": [reply("c")]}, "'completion' continues"),
        ({"prompt": "<|im_start|>user\na", "completion": "b"}, "a chat template's"),
        ({"instruction": "a", "output": "b", "history": ["c"]}, "history"),
        ({"instruction": "", "output": "b"}, "'instruction' is empty"),
        ({"instruction": "Add.", "input": [user("a")], "output": "b"}, "'instruction' is in none"),
    ],
)
def test_a_field_that_cannot_be_honored_is_refused_by_name(row, cause, tmp_path):
    assert_refused(row, cause, tmp_path)


def test_fields_that_lose_to_others_are_noted(tmp_path):
    messages = [{"role": "system", "content": "s"}, user("a", train=True), reply("b")]
    path = write_rows(tmp_path / "in.jsonl", [{"messages": messages, "system": "t"}])
    [sample], stats = built(path, tmp_path)
    assert texts(sample) == [*"sab"]
    assert ["'system'" in stats.notes[0], "only replies" in stats.notes[1]] == [True, True]


@pytest.mark.parametrize("key", ["documents", "history", "context", "deepseek_reasoning"])
def test_a_column_that_another_trainer_might_read_is_noted(key, tmp_path):
    path = write_rows(tmp_path / "in.jsonl", [chat("a", "b", **{key: "c"})])
    assert built(path, tmp_path)[1].notes == [f"The column {key!r} is not read"]


def test_a_row_whose_reply_is_null_is_left_out(tmp_path):
    rows = [{"instruction": "a", "output": output} for output in (None, "b")]
    samples, stats = built(write_rows(tmp_path / "in.jsonl", rows), tmp_path)
    assert ([*map(texts, samples)], stats.skipped) == ([[*"ab"]], {"the 'output' is empty": 1})


def thought(*messages, **columns):
    return {"messages": [user("3 + 4?"), *messages], **columns}


ANSWER = {"type": "text", "text": "7"}


@pytest.mark.parametrize(
    "row",
    [
        *(thought(reply("7", **{key: "Add."})) for key in ("reasoning", "thinking", "thought")),
        thought(reply("7", reasoning_content="Add.", thinking="Add.")),
        thought(reply("7", reasoning_details=[{"type": "reasoning.text", "text": "Add."}])),
        thought(reply([{"type": "thinking", "thinking": "Add.", "signature": "x"}, ANSWER])),
        thought(
            reply([{"type": "thinking", "thinking": [{"type": "text", "text": "Add."}]}, ANSWER])
        ),
        thought(reply([{"type": "reasoning", "value": "Add."}, {"type": "text", "value": "7"}])),
        thought(reply([{"text": "Add.", "thought": True}, {"text": "7"}])),
        thought(reply("Add.</think>7", reasoning_content="Add.")),
        thought(reply("Add.", channel="analysis"), reply("7", channel="final")),
        thought(said("reasoning", "Add."), said("gpt", "7")),
        thought(reply("<think>\nAdd.\n</think>\n\n7")),
        thought(reply("<think>Add.</think>7", reasoning_content="Add.")),
        thought(reply("<think>Add.</think>7"), reasoning="Add."),
        thought(reply("7"), reasoning="Add."),
        {"question": "3 + 4?", "Complex_CoT": "Add.", "Response": "7"},
    ],
)
def test_reasoning_reaches_the_trainer_once(row, tmp_path):
    [sample] = read_everywhere([row], tmp_path)
    parts = parts_of(sample.reply)
    assert (parts.reasoning, parts.text, sample.reply.content.count("Add.")) == ("Add.", "7", 1)


def test_a_rows_template_options_stay_with_its_samples(tmp_path):
    rows = [chat("a", "b", enable_thinking=False), chat("a", "b", enable_thinking=None)]
    rows.append(chat("a", "b", chat_template_kwargs={"reasoning_effort": "low", "other": None}))
    expected = [{"enable_thinking": False}, {}, {"reasoning_effort": "low"}]
    assert [sample.template_options for sample in read_everywhere(rows, tmp_path)] == expected
    assert len(built(tmp_path / "in.jsonl", tmp_path, remove_duplicates=True)[0]) == 3


@pytest.mark.parametrize(
    "text",
    [
        "Here is the report.\nAction: Restarted the server.\nObservation: It came back.",
        "Action: Heated the flask.\nObservation: Bubbles.\nAction: Cooled it.\nObservation: Ice.",
        "Thought: I will fail.\nAction: Took a walk.\nObservation: I felt calmer.",
        "ReAct goes so:\nThought: a\nAction: f\nAction Input: b\nObservation: c\nFinal Answer: d",
        "Action: like this\n```\nAction: f[x]\nObservation: y\nThought: z\n```",
        "Action: We restarted it.\nObservation: It came back.\nThought: It lacked memory.",
        "The words Action: and Observation: are labels.",
    ],
)
def test_prose_with_the_labels_of_react_stays_whole(text, tmp_path):
    assert [*map(texts, read_everywhere([chat("Write.", text)], tmp_path))] == [["Write.", text]]


FORMAT = "Write:\nAction: a tool\nAction Input: its input\nObservation: its result"


@pytest.mark.parametrize(
    ("prompt", "step", "end"),
    [
        ("Go.", "Thought: a\nAction: sky\nAction Input: Ulm", "Final Answer: Rain"),
        ("Go.", "Action 1: sky[Ulm]", "Action 2: finish[Rain]"),
        ("Go.", "Action: look outside", "Final Answer: Rain"),
        ("Go.", "Thought: a\nAction: look outside", "Action: go in"),
        ("Go.", "Question: Rain?\nAction: sky\nAction Input: Ulm", "Thought: Rain, then."),
        (FORMAT, "I must look.\nAction: sky\nAction Input: Ulm", "Thought: Rain, then."),
    ],
)
def test_a_trace_is_split_at_its_observations(prompt, step, end, tmp_path):
    first, last = read_everywhere([chat(prompt, f"{step}\nObservation: Rain\n{end}")], tmp_path)
    assert (texts(first), texts(last)[2:]) == ([prompt, step], ["Observation: Rain", end])
