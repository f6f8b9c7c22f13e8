"""Filters, the split, the output's files, and the two commands."""

import json
import tracemalloc

import pytest

from envhub import ConfigError, DataError
from envhub.cli import main
from envhub.gui import Action
from envhub.gui.mai_ui import write_reply
from envhub.integrations.datasets import BuildSettings, SampleFile, build_dataset, validate_dataset
from envhub.io import jsonstream
from tests.integrations.datasets.inputs import (
    built,
    chat,
    logged,
    rows_in,
    shot,
    tap,
    write_bundle,
    write_log,
    write_rows,
)


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_nothing_is_filtered_unless_asked(tmp_path):
    rows = [chat("a", "b", score=1), chat("a", "b", "c", "d", score=1), chat("e", "f", score=0.2)]
    source = write_rows(tmp_path / "in.jsonl", [*rows, chat("g", "h")])
    assert built(source, tmp_path)[1].written_steps == 5
    samples, _ = built(source, tmp_path, min_score=0.5, remove_duplicates=True)
    assert [sample.reply.content for sample in samples] == ["b", "d"]
    stats = json.loads((tmp_path / "out/processing_stats.json").read_text())
    reasons = "a duplicate", "below the minimum score", "the episode has no score"
    assert stats["skipped"] == dict.fromkeys(reasons, 1)
    assert (stats["version"], stats["total_steps"], stats["skipped_steps"]) == (1, 5, 3)


def test_the_split_goes_by_task_whatever_else_there_is(tmp_path):
    def split(count):
        rows = [chat(f"task {n}", reply) for reply in "ab" for n in range(count)]
        built(write_rows(tmp_path / "in.jsonl", rows), tmp_path, val_fraction=0.25)
        files = tmp_path / "out/set.jsonl", tmp_path / "out/set.val.jsonl"
        return [{row["messages"][0]["content"][0]["text"] for row in rows_in(f)} for f in files]

    (train, val), (more_train, more_val) = split(40), split(200)
    assert train < more_train
    assert val < more_val
    assert more_train.isdisjoint(more_val)
    assert 35 <= len(more_val) <= 65
    built(tmp_path / "in.jsonl", tmp_path)
    assert not (tmp_path / "out/set.val.jsonl").exists()


def test_images_by_path_are_stored_once_and_move_with_the_set(tmp_path):
    write_log(tmp_path / "A", logged(tap(), tap(), tap()))
    samples, _ = built(
        tmp_path / "A", tmp_path, image_format="path", jpeg_quality=70, max_image_side=60
    )
    [image] = samples[0].prompt[-1].images
    assert (image.media_type, image.open().size) == ("image/jpeg", (27, 60))
    (tmp_path / "out").rename(tmp_path / "moved")
    assert len([*(tmp_path / "moved/set.images").iterdir()]) == 3
    assert validate_dataset(tmp_path / "moved/set.jsonl").errors == []


def test_validation_goes_on_after_a_line_that_is_not_utf8(tmp_path):
    line = json.dumps(chat("caf\xe9", "b"), ensure_ascii=False) + "\n"
    path = tmp_path / "in.jsonl"
    path.write_bytes(line.encode("latin-1") + line.encode())
    report = validate_dataset(path)
    assert report.errors == [f"{path}, line 1: save the file as UTF-8"]
    assert report.samples == 1
    for encoding in ("utf-16", "utf-16-le"):
        path.write_text(line * 2, encoding=encoding)
        assert validate_dataset(path).errors == report.errors


def test_a_failed_build_leaves_every_earlier_file(tmp_path):
    settings = {"image_format": "path", "val_fraction": 0.01}
    built(write_log(tmp_path / "in/A", logged(tap())), tmp_path, **settings)
    before = files_in(tmp_path / "out")
    write_log(tmp_path / "in/B", logged(tap(), tap()))
    damaged = write_log(tmp_path / "in/C", logged(tap())) / "screenshots/C-0-1.png"
    damaged.write_bytes(shot(1).data[:-20])
    with pytest.raises(DataError, match=r"C-0-1\.png: the image is damaged"):
        built(tmp_path / "in", tmp_path, **settings)
    with pytest.raises(DataError, match=r"no step is left .*the step failed: 1"):
        built(write_log(tmp_path / "D", logged(tap(x=99))), tmp_path, skip_failed_steps=True)
    assert len(before) == 5
    assert files_in(tmp_path / "out") == before


def test_a_build_harms_no_file_that_is_not_its_own(tmp_path):
    source = write_rows(tmp_path / "in.jsonl", [chat("a", "b")])
    write_rows(tmp_path / "set.val.jsonl", [chat("c", "d")])
    write_rows(tmp_path / "set.images/notes.txt", ["mine"])
    before = files_in(tmp_path)
    with pytest.raises(ConfigError, match="is an input"):
        build_dataset(source, source)
    with pytest.raises(ConfigError, match="would be replaced"):
        build_dataset(source, tmp_path / "set.jsonl", BuildSettings(image_format="path"))
    build_dataset(source, tmp_path / "set.jsonl")
    assert files_in(tmp_path).items() > before.items()


def test_a_search_reads_each_input_once_and_says_what_it_passed_over(tmp_path):
    source = write_rows(tmp_path / "a/in.jsonl", [chat("a", "b")])
    (tmp_path / "a/loop").symlink_to(tmp_path)
    (tmp_path / "config.json").write_text('{\n  "layers": 2\n}')
    for _ in range(2):  # the second time, the output is there too
        samples, stats = built([tmp_path, source], tmp_path)
        assert len(samples) == 1
        assert ["config.json" in note for note in stats.notes] == [True]
    with pytest.raises(DataError, match="'layers', and is none of"):
        built(tmp_path / "config.json", tmp_path)


def test_memory_does_not_grow_with_a_bundle(tmp_path, monkeypatch):
    monkeypatch.setattr(jsonstream, "_CHUNK_CHARS", 1 << 14)

    def peak(count):
        run = {"traj": logged(tap(), tap(), prediction="word " * 2000), "result": "1"}
        path = write_bundle(tmp_path / "run.json.gz", {f"T{n}": run for n in range(count)})
        tracemalloc.start()
        try:
            assert build_dataset(path, tmp_path / "out.jsonl").written_steps == 2 * count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(200)  # to fill Python's lists of free tuples, which a collection may have emptied
    assert peak(20) * 1.5 > peak(200)


def test_flags_win_over_the_config_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "my logs/in.jsonl", [chat(*"abcdef", score=0.5)] * 2)
    lines = ["input: my logs\\in.jsonl", "output: set.jsonl", "min_score: 1", "history: 0"]
    lines += ["remove_duplicates: true", "output_format: prompt_response"]
    (tmp_path / "set.yaml").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert main(["dataset", "build", "--config", "set.yaml", "--min-score", "0"]) == 0
    assert "Wrote 3 steps to set.jsonl\nSkipped 3: a duplicate" in capsys.readouterr().out
    assert rows_in(tmp_path / "set.jsonl")[2]["prompt"] == "a\n\ne"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("min-score: 1", "Did you mean 'min_score'"),
        ("history: few", "history must be a valid integer, not 'few'"),
        ("phase: [train]", "phase must be a valid string"),
        ("memory: summary", "full or a window"),
        ("skip_failed_steps: maybe", "skip_failed_steps must be"),
        ("output: set.csv", "in .jsonl"),
        ("input:", "give --input"),
        ("phase: !!int x", "invalid literal"),
    ],
)
def test_a_bad_setting_is_named(line, cause, tmp_path, capsys):
    (config := tmp_path / "set.yaml").write_text(f"input: a\noutput: b.jsonl\n{line}")
    assert main(["dataset", "build", "--config", str(config)]) == 2
    assert cause in capsys.readouterr().err


def test_validation_names_every_bad_line(tmp_path, capsys):
    def shown(image):
        return [{"type": "image_url", "image_url": {"url": image}}]

    reply, url = write_reply(Action("click", 5, 5), (10, 10)), shot(1).data_url
    tools = [{"name": "add"}]
    cases = {
        "": chat(shown(url), reply),
        "the image is damaged": chat(shown(url[:60].ljust(62, "A")), "b"),
        "not 1500": chat(shown(url), reply.replace("500", "1500")),
        "not 0.5": chat(shown(url), reply.replace("500", "0.5")),
        "can't do": chat(shown(url), reply.replace("click", "lick")),
        "none of the tools": chat("a", '<tool_call>{"name": "sub"}</tool_call>', tools=tools),
        "call is malformed": chat("a", '<tool_call>{"name": </tool_call>', tools=tools),
        "the reply is empty": chat("a", " "),
        "no reply to learn": chat("a"),
    }
    with write_rows(path := tmp_path / "set.jsonl", cases.values()).open("a") as file:
        file.write('{"messages": [')
    assert main(["dataset", "validate", str(path), "--json"]) == 1
    errors = json.loads(capsys.readouterr().out)["errors"]
    for line, (cause, error) in enumerate(zip([*cases, "cut short"][1:], errors, strict=True), 2):
        assert error.startswith(f"{path}, line {line}: ")
        assert cause in error
    write_rows(path, [chat(shown(url.replace("png", "jpeg", 1)), "b"), chat("a", reply)])
    assert main(["dataset", "validate", str(path)]) == 0
    assert "2 rows: 0 errors and 2 warnings" in capsys.readouterr().out
    assert main(["dataset", "validate", str(path), "--strict"]) == 1


@pytest.mark.parametrize("kind", ["built", "written", "extended"])
def test_a_validation_file_of_the_users_is_neither_deleted_nor_replaced(kind, tmp_path):
    source = write_rows(tmp_path / "in.jsonl", [chat(f"task {n}", "b") for n in range(20)])
    output, val = tmp_path / "set.jsonl", tmp_path / "set.val.jsonl"
    if kind == "built":
        build_dataset(source, val)
    elif kind == "written":
        write_rows(val, [chat("c", "d")])
    else:
        build_dataset(source, output, BuildSettings(val_fraction=0.5))
        val.write_text(val.read_text() + json.dumps(chat("c", "d")))
    before = val.read_bytes()
    assert "set.val.jsonl stays" in build_dataset(source, output).notes[0]
    with pytest.raises(ConfigError, match=r"set\.val\.jsonl would be replaced"):
        build_dataset(source, output, BuildSettings(val_fraction=0.5))
    assert val.read_bytes() == before


def test_a_store_or_a_log_hides_no_other_input(tmp_path):
    command = ["rollout", "envhub/FrozenLake-v0", "--player=expert", "--tasks=1"]
    for name in ("episodes.sqlite", "more.sqlite", "run/episodes.sqlite"):
        assert main([*command, f"--output={tmp_path / 'in' / name}"]) == 0
    (tmp_path / "in/run/config.yaml").touch()
    write_rows(tmp_path / "in/run/previous/1/in.jsonl", [chat("a", "b")])
    write_log(write_log(tmp_path / "in/A", logged(tap())) / "B", logged(tap()))
    assert built(tmp_path / "in", tmp_path)[1].total_trajectories == 5


def test_chats_about_different_images_are_no_pair(tmp_path):
    def about(shade):
        image = {"type": "image_url", "image_url": {"url": shot(shade).data_url}}
        return chat([image, {"type": "text", "text": "What is this?"}], "Grey.")

    built(write_rows(tmp_path / "in.jsonl", [about(1), about(1), about(2)]), tmp_path)
    one, same, other = SampleFile(tmp_path / "out/set.jsonl").demonstrations
    assert one.task == same.task != other.task
