import json

import gymnasium as gym
import pytest

from envhub import DataError

QUESTION = {"question": "Where does the otter's friend live?", "answer": "The Old Mill"}
SENTENCES = ["The vole lives in", " the Old Mill."]


def test_generated_questions_need_every_hop_and_no_start_is_in_two_splits():
    starts = {}
    for split in ("train", "test"):
        env = gym.make("envhub/Research-v0", split=split)
        for task in env.unwrapped.tasks[:200]:
            known, _ = env.reset(options={"task": task})
            start = env.unwrapped.expert_action()
            assert starts.setdefault(start, split) == split
            for _ in range(3 if "two" in task else 4):
                action = env.unwrapped.expert_action()
                assert action.partition("[")[2][:-1] in known
                known, reward, *_ = env.step(action)
            assert reward == 1


@pytest.mark.parametrize(
    "context",
    [
        {"context": [["Vole", SENTENCES]]},
        {"context": {"title": ["Vole"], "sentences": [SENTENCES]}},
        {"paragraphs": [{"title": "Vole", "paragraph_text": "".join(SENTENCES)}]},
    ],
)
def test_the_corpus_is_the_paragraphs_of_the_questions(context, tmp_path):
    (tmp_path / "dev.json").write_text(json.dumps([QUESTION | context]))
    env = gym.make("envhub/Research-v0", split="val", data_dir=tmp_path)
    env.reset()
    assert env.step("search[vole]")[0] == "Vole: The vole lives in the Old Mill."


@pytest.mark.parametrize(
    ("metric", "answer", "score"),
    [("exact", "old mill!", 1), ("exact", "mill", 0), ("f1", "a mill", 2 / 3), ("f1", "the", 0)],
)
def test_scoring_with_a_corpus_of_its_own(metric, answer, score, tmp_path):
    row = {"question": "Where?", "golden_answers": ["Barn", "The Old Mill"]}
    (tmp_path / "test.jsonl").write_text(json.dumps(row))
    (tmp_path / "Vole.txt").write_text("".join(SENTENCES))
    settings = {"split": "test", "data_dir": tmp_path / "test.jsonl", "metric": metric}
    with pytest.raises(DataError, match=r"line 1: .*give a corpus"):
        gym.make("envhub/Research-v0", **settings)
    env = gym.make("envhub/Research-v0", corpus=tmp_path / "Vole.txt", **settings)
    env.reset()
    assert env.step(f"answer[{answer}]")[1] == pytest.approx(score)


@pytest.mark.parametrize("metric", ["exact", "f1"])
def test_answers_with_no_words_left_are_not_all_equal(metric, tmp_path):
    rights = {"A": ["a", "(A)."], "The The": ["the the"], "?": ["?"]}
    rows = [QUESTION | {"id": e, "answer": e, "context": [["Vole", SENTENCES]]} for e in rights]
    (tmp_path / "test.json").write_text(json.dumps(rows))
    env = gym.make(
        "envhub/Research-v0", split="test", data_dir=tmp_path / "test.json", metric=metric
    )
    for expected, right in rights.items():
        for answer in ("a", "(A).", "the the", "?", "!", "an", " "):
            env.reset(options={"task": expected})
            assert env.step(f"answer[{answer}]")[1] == (answer in right)


@pytest.mark.parametrize(("column", "score"), [("golden_answers", 1), ("answer", 0)])
def test_a_list_of_answers_in_a_csv_cell(column, score, tmp_path):
    (tmp_path / "test.csv").write_text(f"question,{column}\nWhere?,\"['Barn', 'Mill']\"\n")
    (tmp_path / "Vole.txt").write_text("".join(SENTENCES))
    files = {"data_dir": tmp_path / "test.csv", "corpus": tmp_path / "Vole.txt"}
    env = gym.make("envhub/Research-v0", split="test", **files)
    env.reset()
    assert env.step("answer[Barn]")[1] == score


def test_signs_and_marks_that_tell_answers_apart_count(tmp_path):
    wrong = {"3.5": "35", "-5": "5", "1/2": "12", "C#": "C++", "B+": "B-", "Vitamin A": "Vitamin"}
    right = {"Lyon": "\u201cLyon\u201d", "1,000": "1000.", "U.S.": "the US", "Jay-Z": "jayz"}
    pairs = wrong | right
    rows = [QUESTION | {"id": e, "answer": e, "context": [["Vole", SENTENCES]]} for e in pairs]
    (tmp_path / "test.json").write_text(json.dumps(rows))
    env = gym.make("envhub/Research-v0", split="test", data_dir=tmp_path / "test.json")
    for expected, answer in pairs.items():
        for given, score in ((answer, expected in right), (f"{expected}.", 1)):
            env.reset(options={"task": expected})
            assert env.step(f"answer[{given}]")[1] == score, (given, expected)
