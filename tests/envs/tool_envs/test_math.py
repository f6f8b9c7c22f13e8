import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import pytest

from envhub import DataError
from envhub.envs.math import checking
from envhub.envs.math.checking import is_right


@pytest.mark.parametrize(
    ("answer", "expected", "right"),
    [
        ("72", "72", True),
        ("73", "72", False),
        ("", "72", False),
        ("**18.**", "18", True),
        ("$1,250.00", "1,250", True),
        ("She has 3 boxes, so the answer is 18 dollars.", "18", True),
        ("0.5", r"\frac{1}{2}", True),
        (r"2\sqrt{3}", r"\sqrt{12}", True),
        (r"2\sqrt{3}", "2", False),
        (r"So it is $\boxed{(x+1)^2}$.", "x^2+2x+1", True),
        ("[1, 2)", "[1,2)", True),
        ("(1, 2)", "[1,2)", False),
        ("Evelyn", r"\text{Evelyn}", True),
        ("924 * 31 - 487", "28157", False),
        ("How to calculate 924 * 31 - 487", "28157", False),
        ("x = 3 * 4", "12", False),
        ("(130 - 10) / 4", "30", False),
        ("2^{10}", "1024", False),
        ("12 = 3 * 4", "12", True),
        ("10^{-3}", "0.001", True),
        ("3 * 4 = 12", "12", True),
        (r"3 \times 10^{5}", "300000", True),
        (r"50\%", "0.5", True),
        (r"-\frac{1}{2}", "-0.5", True),
        ("1, 2, 3", "2", False),
    ],
)
def test_answers_are_compared_as_maths_from_any_thread(answer, expected, right):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(is_right, answer, expected).result() is right


def test_an_answer_that_takes_for_ever_is_wrong_and_harms_no_other(monkeypatch):
    monkeypatch.setattr(checking, "_SECONDS", 0.5)
    assert not is_right("9^{9^{9^{9}}}", "1.5")
    monkeypatch.undo()
    assert is_right("3/2", "1.5")


def test_the_layouts_of_gsm8k_and_math(tmp_path):
    gsm8k = {"question": "How many?", "answer": "It is 600*2=<<600*2=1200>>1200.\n#### 1,200"}
    for name in ("test.jsonl", "test_socratic.jsonl"):
        (tmp_path / name).write_text(json.dumps(gsm8k))
    (tmp_path / "test/algebra").mkdir(parents=True)
    solution = r"Not $\boxed{1}$, but $\boxed{\left\{\frac{1}{2}\right.}$ is $\boxed{\frac{1}{2}}$."
    problem = {"problem": "Halve 1.", "level": "Level 1", "type": "Algebra", "solution": solution}
    (tmp_path / "test/algebra/7.json").write_text(json.dumps(problem, indent=4))
    env = pickle.loads(pickle.dumps(gym.make("envhub/Math-v0", split="test", data_dir=tmp_path)))
    assert [*env.unwrapped.tasks] == ["test/algebra/7/1", "test/1"]
    for task, answer in zip(env.unwrapped.tasks, ("0.5", "1200"), strict=True):
        env.reset(options={"task": task})
        *_, info = env.step(f"answer[{answer}]")
        assert (info["success"], info["source"]) == (True, f"{tmp_path.name}/")

    (tmp_path / "train.jsonl").write_text('\n{"problem": "?", "solution": "No box."}')
    with pytest.raises(DataError, match=r"train.jsonl, line 2: there is no result"):
        gym.make("envhub/Math-v0", data_dir=tmp_path)
