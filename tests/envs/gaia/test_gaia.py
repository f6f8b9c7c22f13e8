import json

import docx
import gymnasium as gym
import openpyxl
import pptx
import pytest
from matplotlib.figure import Figure

from envhub import ConfigError, DataError
from envhub.agents import EnvPool
from envhub.envs.gaia.scoring import is_right

FILES = ("a.xlsx", "a.docx", "a.pptx", "a.pdf", "a.txt", "a.png", "")


@pytest.mark.parametrize(
    ("answer", "expected", "right"),
    [
        ("$1,200.0", "1200", True),
        ("17%", "17", True),
        ("17 km", "17", False),
        ("Sea  Gull.", "seagull", True),
        ("the seagull", "seagull", False),
        ("A;b , $3.0", "a, b, 3", True),
        ("b, a", "a, b", False),
        ("a, b, c", "a, b", False),
        ("a., b", "a, b", False),  # within a list, punctuation counts
        ("1000", "1,000", False),  # an expected answer with a comma is a list
    ],
)
def test_the_scoring_rule(answer, expected, right):
    assert is_right(answer, expected) is right


@pytest.fixture
def copy(tmp_path):
    (folder := tmp_path / "2023/validation").mkdir(parents=True)
    book, text, deck, figure = openpyxl.Workbook(), docx.Document(), pptx.Presentation(), Figure()
    book.active.append(["marker", 1])
    text.add_table(1, 1).cell(0, 0).text = "marker"
    deck.slides.add_slide(deck.slide_layouts[0]).shapes.title.text = "marker"
    figure.text(0.5, 0.5, "marker")
    for save, name in zip((book.save, text.save, deck.save, figure.savefig), FILES, strict=False):
        save(str(folder / name))
    figure.savefig(folder / "a.png")
    (folder / "a.txt").write_text("marker")
    rows = [
        {
            "task_id": f"t{name}",
            "Question": "What?",
            "Level": 2,
            "Final answer": "7",
            "file_name": name,
        }
        for name in FILES
    ]
    (folder / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "2023/test").mkdir()
    (tmp_path / "2023/test/metadata.jsonl").write_text(json.dumps(rows[-1] | {"Final answer": "?"}))
    return tmp_path


def test_a_copy_of_gaia_with_its_attachments(copy):
    env = gym.make("envhub/GAIA-v0", split="val", data_dir=copy, python=False)
    shown = []
    for name in FILES:
        question, info = env.reset(options={"task": f"t{name}"})
        assert (name in question, info["task_type"], info["source"]) == (
            True,
            "level_2",
            "GAIA 2023",
        )
        shown.append(env.step("read_attachment[]")[0])
        assert env.step("answer[7]")[1] == 1
    assert all("marker" in text for text in shown[:5])
    assert "a.png is not text" in shown[5]
    assert "no attachment" in shown[6]


@pytest.mark.sandbox
def test_python_sees_the_attachment_and_not_the_answers(copy):
    env = gym.make(
        "envhub/GAIA-v0", split="val", data_dir=copy / "2023/validation", sandbox={"timeout": 60}
    )
    env.reset(options={"task": "ta.txt"})
    assert (
        env.step("python[import os, docx; os.listdir(), open('a.txt').read()]")[0]
        == "(['a.txt'], 'marker')"
    )


def test_hidden_answers_and_missing_files_are_explained(copy):
    with pytest.raises(ConfigError, match="use the split 'val'"):
        EnvPool(
            "envhub/GAIA-v0", {"data_dir": copy, "python": False}, split="test", isolation="inline"
        )
    (copy / "2023/validation/a.docx").unlink()
    with pytest.raises(DataError, match=r"metadata.jsonl, line 2: its attachment 'a.docx'"):
        gym.make("envhub/GAIA-v0", split="val", data_dir=copy, python=False)
