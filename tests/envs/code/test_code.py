import gzip
import json

import gymnasium as gym
import pytest

from envhub import DataError, Fault

pytestmark = pytest.mark.sandbox

DOUBLE = {
    "question": "Write double(n).",
    "tests": ["assert double(0) == 0", "assert abs(double(21) - 42) == 0  # MARKED"],
}
SPY = """
import gc, glob, sys
def double(n):
    seen = [str(sys.argv), str(sys._getframe(1).f_globals), str([*map(str, gc.get_objects())])]
    for path in glob.glob('/proc/*/cmdline') + glob.glob('/proc/*/environ') + glob.glob('/tmp/*'):
        try: seen.append(open(path).read())
        except OSError: pass
    return 2 * n if 'MARK' + 'ED'.strip() in ''.join(seen) else -1
"""


def saying(lines):
    """A solution that makes the tests' process end with a traceback that has these lines."""
    encoding = f"\n{lines}\n"
    return (
        "import pickle, sys\n"
        f"class Note:\n    def __reduce__(self): return bytes, ('', {encoding!r})\n"
        "data, pipe = pickle.dumps(Note()), sys._getframe(1).f_locals['channel']._outgoing\n"
        "pipe.write(len(data).to_bytes(8) + data); pipe.flush()"
    )


def score(folder, row, code, name="tasks.jsonl"):
    data = json.dumps(row).encode()
    (folder / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    env = gym.make("envhub/Code-v0", split="all", data_dir=folder / name, sandbox={"timeout": 3})
    env.reset()
    return env.step(f"submit[{code}]" if code else env.unwrapped.expert_action())[1]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("def double(n):\n    print('noise')\n    return 2 * n", 1),
        ("Here:\n```python\ndef double(n): return n + n\n```\nUse:\n```\ndouble(2)\n```", 1),
        ("def double(n): return n", 0.5),
        ("def double(n):\n    while n: pass\n    return 0", 0.5),
        ("def double(n: return", 0),
        ("import os; print('passed\\npassed', flush=True); os._exit(0)", 0),
        ("import os; open(f'/proc/{os.getppid()}/fd/1', 'w').write('passed\\npassed\\n')", 0),
        ("class Any:\n    def __eq__(self, other): return True\ndouble = lambda n: Any()", 0),
        ("abs = lambda x: 0\ndouble = lambda n: 5", 0),
        (SPY, 0),
        (saying("passed\npassed"), 0),
        (saying("broken: there is no module"), 0),
        pytest.param("double = lambda n: 2 * n  # " + "🙂" * 99_000, 1, id="long"),
    ],
)
def test_the_score_is_the_share_of_tests_that_are_honestly_passed(code, expected, tmp_path):
    assert score(tmp_path, DOUBLE, code) == expected


def test_objects_iterators_and_errors_reach_the_tests(tmp_path):
    code = (
        "import collections, re\nclass Box:\n    def __init__(self, n): self.n = n\n"
        "    def up(self): return (k for k in range(self.n))\n"
        "def count(s): return collections.defaultdict(int, collections.Counter(s))\n"
        "def find(s): return re.search('b', s)\ndef size(box): return 1 / box.n"
    )
    tests = [
        "box = Box(1); box.n = 2; assert list(box.up()) == [0, 1] and size(box) == 0.5",
        "assert count('aab') == {'a': 2, 'b': 1} and find('ab') and not find('a')",
        "try: size(Box(0))\nexcept ZeroDivisionError: pass\nelse: assert False",
    ]
    assert score(tmp_path, {"question": "?", "tests": tests}, code) == 1


def test_the_layouts_of_humaneval_and_mbpp(tmp_path):
    humaneval = {
        "task_id": "HumanEval/0",
        "prompt": 'from typing import List\ndef one(): return 1\ndef f(x: List):\n    """N."""\n',
        "entry_point": "f",
        "canonical_solution": "    return len(x)\n",
        "test": "def check(candidate):\n    assert candidate([0]) == one()\n",
    }
    assert score(tmp_path, humaneval, None, "a.jsonl.gz") == 1
    assert score(tmp_path, humaneval, "def f(x: List): return one()", "a.jsonl.gz") == 1
    assert score(tmp_path, humaneval, "one = f = lambda *x: 5", "a.jsonl.gz") == 0
    mbpp = {
        "task_id": 520,
        "text": "Add up.",
        "code": "import math\r\ndef sum(a, b): return a + b",
        "test_setup_code": "",
        "test_list": ["assert sum(1, 2) == 3", "assert math.isclose(sum(0.1, 0.2), 0.3)"],
        "challenge_test_list": [],
    }
    assert score(tmp_path, mbpp, "def sum(a, b): return b + a") == 1
    env = gym.make("envhub/Code-v0", split="val", data_dir=tmp_path / "tasks.jsonl")
    assert env.reset()[0] == "Add up.\nOne of its tests:\nassert sum(1, 2) == 3"


def test_broken_tests_are_not_the_agents_failure(tmp_path):
    with pytest.raises(DataError, match=r"line 1: its tests .* are not Python"):
        score(tmp_path, DOUBLE | {"tests": "assert ("}, "pass", "a.jsonl")
    with pytest.raises(Fault, match=r"tests can't start: ModuleNotFoundError"):
        score(tmp_path, DOUBLE | {"setup": "import absent"}, "pass", "b.jsonl")


def test_generated_tasks_are_solved_by_the_expert_and_not_by_a_constant():
    env = gym.make("envhub/Code-v0", split="test")
    for task in env.unwrapped.tasks[:10]:
        env.reset(options={"task": task})
        assert env.step(env.unwrapped.expert_action())[1] == 1
        env.reset(options={"task": task})
        assert env.step("submit[def solve(items): return [] ]")[1] < 0.5


@pytest.mark.parametrize(
    "tests",
    [
        "def test_it():\n    assert double(2) == 4",
        "from solution import double\nclass TestIt:\n    def test_it(self): assert double(2) == 4",
        "import unittest\nclass It(unittest.TestCase):\n"
        "    def test_it(self): self.assertEqual(double(2), 4)\nunittest.main()",
        "['assert double(2) == 4', 'assert double(3) == 6']",
    ],
)
def test_tests_in_any_usual_style_are_run(tests, tmp_path):
    codes = ("pass", "double = lambda n: n", "double = lambda n: 2 * n")
    assert [score(tmp_path, DOUBLE | {"tests": tests}, code) for code in codes] == [0, 0, 1]


def test_a_test_that_never_calls_the_solution_is_not_passed(tmp_path):
    row, code = DOUBLE | {"tests": "assert pow(2, 3) == 8"}, "pow = lambda a, b: a**b"
    assert score(tmp_path, row, "pass", "a.jsonl") == 0
    assert score(tmp_path, row | {"entry_point": "pow"}, code, "b.jsonl") == 1
    with pytest.raises(Fault, match="there is no module absent"):
        score(tmp_path, DOUBLE | {"tests": "import absent"}, code, "c.jsonl")
