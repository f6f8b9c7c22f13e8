"""Chat data in its dialects, and files as people save them."""

import gzip
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envhub import DataError
from envhub.agents import Agent, Message
from envhub.integrations.datasets import Sample, SampleFile, build_dataset, images
from envhub.integrations.datasets.images import ImageLoader
from envhub.integrations.datasets.readers import lines
from envhub.integrations.datasets.readers.chats import read_recording
from envhub.integrations.datasets.recordings import ReadContext, RecordedStep, Recording
from envhub.integrations.datasets.writers.layouts import LAYOUTS
from envhub.io.tables import Row
from tests.integrations.datasets.inputs import built, chat, samples_in, shot, talk, write_rows

ROWS = [chat("Grüß dich", "Servus\u2028!", "Und?", "Gut"), chat("二", "三")]
TEXT = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
REPLIES = ["Servus\u2028!", "Gut", "三"]


def replies(samples):
    return [sample.reply.content for sample in samples]


def test_sharegpt_with_tools_and_images(tmp_path):
    (tmp_path / "a b.png").write_bytes(shot(1).data)
    call = {"name": "look", "arguments": {"at": "it"}}
    turns = {"human": "<image>What?", "function_call": json.dumps(call), "observation": "Grey"}
    row = {
        "conversations": [{"from": k, "value": v} for k, v in (turns | {"gpt": "Grey."}).items()]
    }
    row |= {"system": "Be brief.", "tools": '[{"name": "look"}]', "images": ["a b.png"]}
    [_, sample], _ = built(write_rows(tmp_path / "in.jsonl", [row]), tmp_path)
    assert talk(sample) == [
        ("system", "Be brief."),
        ("user", "What?"),
        ("assistant", f"<tool_call>\n{json.dumps(call)}\n</tool_call>"),
        ("tool", "Grey"),
        ("assistant", "Grey."),
    ]
    assert (sample.prompt[1].images, sample.tools) == ((shot(1),), ({"name": "look"},))


def test_react_data_puts_no_loss_on_observations_or_unweighted_replies(tmp_path):
    trace = "Thought: a\nAction: go\nObservation: A door.\nIt is shut.\nThought: b\nAction: open"
    rows = [chat("Rules.", "OK", task, trace) for task in ("Leave.", "Enter.")]
    rows[0]["messages"][1]["loss"] = False
    samples, _ = built(write_rows(tmp_path / "in.jsonl", rows), tmp_path)
    assert replies(samples[:3]) == ["Thought: a\nAction: go", "Thought: b\nAction: open", "OK"]
    assert talk(samples[1])[-2] == ("user", "Observation: A door.\nIt is shut.")
    assert len({d.task for d in SampleFile(tmp_path / "out/set.jsonl").demonstrations}) == 2


def test_a_window_keeps_a_chats_opening(tmp_path):
    source = write_rows(tmp_path / "in.jsonl", [chat(*"abcdefgh")])
    samples, _ = built(source, tmp_path, agent=Agent(history=1))
    assert ["".join(text for _, text in talk(s)) for s in samples] == [
        "ab",
        "abcd",
        "acdef",
        "aefgh",
    ]


def test_parquet_with_the_nulls_of_a_table(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    rows = [chat("a", "b", "<image>c", "d", images=[{"bytes": shot(1).data}]), chat("e", "f")]
    rows[0]["messages"][1]["weight"] = 0
    parquet.write_table(arrow.Table.from_pylist(rows), tmp_path / "in.parquet")
    samples, _ = built(tmp_path / "in.parquet", tmp_path)
    assert (replies(samples), samples[0].prompt[2].images) == (["d", "f"], (shot(1),))


SAVED = {
    "mark.jsonl": TEXT.encode("utf-8-sig"),
    "crlf.jsonl": TEXT.replace("\n", "\r\n").encode(),
    "blank lines é.jsonl": ("\n" + TEXT.replace("\n", "\n \n")).encode(),
    "unended.jsonl": TEXT.strip().encode(),
    "joined.jsonl": ("\ufeff" + TEXT.replace("\n", "\n\ufeff")).encode(),
}
CONVERTED = {
    "array.json": json.dumps(ROWS, indent=2).encode(),
    "lines.json": TEXT.encode(),
    "packed.jsonl.gz": gzip.compress(TEXT.encode()),
    "packed.json.gz": gzip.compress(json.dumps(ROWS).encode()),
}


@pytest.mark.parametrize("name", SAVED | CONVERTED)
def test_files_as_people_save_them(name, tmp_path):
    (path := tmp_path / name).write_bytes((SAVED | CONVERTED)[name])
    assert replies(built(path, tmp_path)[0]) == REPLIES
    if name in SAVED or name == "lines.json":
        assert replies(samples_in(path)) == REPLIES
    else:
        with pytest.raises(DataError, match="envhub dataset build"):
            SampleFile(path)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_a_build_converts_a_file_in_utf_16(encoding, tmp_path):
    (path := tmp_path / "in.jsonl").write_bytes(TEXT.encode(encoding))
    assert replies(built(path, tmp_path)[0]) == REPLIES
    with pytest.raises(DataError, match=r"in\.jsonl.* as UTF-8"):
        samples_in(path)


def test_a_file_in_another_encoding_is_rejected_by_name(tmp_path):
    (path := tmp_path / "in.jsonl").write_bytes(TEXT.encode("cp1252", errors="replace"))
    for read in (samples_in, lambda path: built(path, tmp_path)):
        with pytest.raises(DataError, match=r"in\.jsonl.* as UTF-8"):
            read(path)


@pytest.mark.parametrize("lost", [3, 6], ids=["between characters", "inside one"])
def test_a_last_line_cut_short_is_counted_by_a_build_and_refused_by_a_trainer(lost, tmp_path):
    (path := tmp_path / "in.jsonl").write_bytes(TEXT.encode()[:-lost])
    samples, stats = built(path, tmp_path)
    assert (replies(samples), stats.skipped) == (REPLIES[:2], {"the last line is cut short": 1})
    with pytest.raises(DataError, match=r"in\.jsonl, line 2: .*cut short"):
        SampleFile(path)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"messages": "hello"}, "wrong form"),
        ({"messages": ["hello"]}, "messages: 0 must be a valid dictionary, not 'hello'"),
        ({"prompt": "a", "response": 1}, "response must be a valid string, not 1"),
        ({"messages": [{"content": "a"}]}, "needs a 'role'"),
        ({"messages": [{"role": "user", "text": "a"}]}, "needs a 'content'"),
        ({"messages": [{"role": "narrator", "content": "a"}]}, "narrator"),
        (chat([{"type": "audio"}], "b"), "text and image_url"),
        (chat("<image_path>gone.png</image_path>", "b"), "no image 'gone.png'"),
        (
            chat([{"type": "image_url", "image_url": "https://a.invalid"}], "b"),
            "nothing is fetched",
        ),
        (chat("a", "b", images=["x.png"]), "1 images for 0 <image>"),
        (chat("a", "b", score="good"), "score must be a number"),
        ({"question": "a"}, "found only 'question'"),
    ],
)
def test_a_bad_row_is_named_with_its_line(row, cause, tmp_path):
    path = write_rows(tmp_path / "in.jsonl", [chat("a", "b"), row])
    for read in (samples_in, lambda path: built(path, tmp_path)):
        with pytest.raises(DataError, match=rf"in\.jsonl, line 2: .*{cause}"):
            read(path)


def test_an_endless_line_is_refused_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 1000)
    with write_rows(path := tmp_path / "in.jsonl", [chat("a", "b")]).open("ab") as file:
        file.truncate(1 << 34)
    with pytest.raises(DataError, match="line 2 has over 1,000 bytes"):
        SampleFile(path)


def test_an_oversized_image_is_refused_without_decoding_it(tmp_path):
    path = write_rows(tmp_path / "in.jsonl", [chat("<image_path>big</image_path>", "b")])
    header = b"GIF89a" + (9000).to_bytes(2, "little") * 2 + b"\0\0\0,\0\0\0\0\1\0\1\0\0\2"
    (tmp_path / "big").write_bytes(header)
    with pytest.raises(DataError, match=r"line 1: .*50,000,000 pixels"):
        built(path, tmp_path)
    with (tmp_path / "big").open("ab") as file:
        file.truncate(1 << 34)
    with pytest.raises(DataError, match=f"{images.MAX_IMAGE_BYTES:,} bytes"):
        built(path, tmp_path)


def test_shuffled_rows_still_make_their_episodes(tmp_path):
    source = write_rows(tmp_path / "in.jsonl", [chat(*"abcdef"), chat(*"ghijkl")])
    expected, _ = built(source, tmp_path)
    rows = (path := tmp_path / "out/set.jsonl").read_bytes().splitlines(keepends=True)
    file = SampleFile(path)
    path.write_bytes(b"".join(random.Random(0).sample(rows, len(rows))) + b"\n")
    episodes = sorted(
        replies(again.read(d)) for again in [SampleFile(path)] for d in again.demonstrations
    )
    assert episodes == [replies(expected[:3]), replies(expected[3:])]
    with pytest.raises(DataError, match="has changed"):
        file.read(file.demonstrations[0])


def test_a_prompt_that_was_edited_is_read_as_it_stands(tmp_path):
    built(
        write_rows(tmp_path / "in.jsonl", [chat(*"abcd")]),
        tmp_path,
        output_format="prompt_response",
    )
    path = tmp_path / "out/set.jsonl"
    path.write_text(path.read_text().replace('"prompt":"a', '"prompt":"Now: a'))
    assert talk(samples_in(path)[1])[0] == ("user", "Now: a\n\nAssistant: b\n\nUser: c")


_TRAPS = ["<image_path>x</image_path>", "<\u200bimage_base64>", "\n\nUser: ", "</think>", "\n", " "]
_TRAPS += ['<tool_call>{"name":"f"}</tool_call>', "Action: a\nObservation: b", "\ud800", "<image>"]
_texts = st.lists(st.sampled_from(_TRAPS) | st.text(max_size=3), max_size=3).map("".join)
_replies = st.builds(Message, st.just("assistant"), _texts)
_shown = st.builds(
    Message, st.sampled_from(["system", "user", "tool"]), _texts, st.sampled_from([(), (shot(1),)])
)
_samples = st.builds(
    Sample,
    st.lists(_shown | _replies, min_size=1, max_size=4).map(tuple),
    _replies,
    st.sampled_from([(), ({"name": "f"},)]),
)


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=60)
@given(samples=st.lists(_samples, min_size=1, max_size=2))
def test_any_sample_reads_back_as_it_was(layout, samples):
    steps = [RecordedStep(index=number, sample=sample) for number, sample in enumerate(samples, 1)]
    written = LAYOUTS[layout](
        Recording(source="s", task="t", steps=steps), "e", lambda i: i.data_url
    )
    rows = (Row(json.loads(json.dumps(row)), "here") for row in written)
    assert [
        step.sample for step in read_recording(rows, ImageLoader(None), ReadContext()).steps
    ] == samples


_NAMES = ["role", "content", "from", "value", "type", "text", "action", "prompt", "reply", "score"]
_NAMES += ["tool_calls", "name", "thinking", "weight"]
_leaves = st.sampled_from([None, True, 0, 1.5, "", "user", "assistant", "click", "[]"])
_values = st.recursive(
    _leaves,
    lambda v: st.lists(v, max_size=2) | st.dictionaries(st.sampled_from(_NAMES), v, max_size=3),
    max_leaves=8,
)
_TOP = ["messages", "prompt", "response", "steps", "task_goal", "tools", "images", "metadata"]
_TOP += ["chosen", "rejected", "input", "output", "history", "label", "loss_mask", "system", "chat"]


@given(row=st.dictionaries(st.sampled_from(_TOP), _values, min_size=1, max_size=4))
def test_any_row_is_built_or_refused_with_its_file(row, tmp_path_factory):
    path = write_rows(tmp_path_factory.getbasetemp() / "any/in.jsonl", [chat("a", "b"), row])
    try:
        outcome = build_dataset(path, path.with_name("out.jsonl")).written_steps > 0
    except DataError as error:
        outcome = "in.jsonl, line 2" in str(error)
    assert outcome
