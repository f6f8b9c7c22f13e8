"""The tasks that a pool offers from a user's files and rows."""

import json

import gymnasium as gym
import pytest

from envhub.agents import EnvPool
from envhub.tools import register_task

ROWS = [{"question": f"What is {n} + 1?", "answer": str(n + 1)} for n in range(40)]


@pytest.fixture(autouse=True)
def _registered():
    register_task("Rows-v0", tasks=ROWS)
    yield
    del gym.registry["Rows-v0"]


def save(path, rows=ROWS):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize("count", [None, 20, 100])
def test_the_seed_shuffles_a_sample_and_leaves_its_tasks_the_same(count):
    envs = EnvPool("Rows-v0", split="all", isolation="inline")
    shuffled, ordered = envs.sample_tasks(count, 3), envs.sample_tasks(count, 3, shuffle=False)
    assert shuffled != ordered
    assert sorted(shuffled, key=lambda task: envs.task_ids.index(task.id)) == ordered
    assert len(ordered) == min(count or 40, 40)
    assert shuffled == envs.sample_tasks(count, 3)
    assert [task.id for task in shuffled] != [task.id for task in envs.sample_tasks(count, 4)]


def test_tasks_are_unsplit_unless_a_column_a_file_or_a_mapping_names_a_split(tmp_path):
    def is_unsplit(env, **kwargs):
        return EnvPool(env, kwargs, split="all", isolation="inline").is_unsplit

    plain, marked = save(tmp_path / "sums.jsonl"), [ROWS[0] | {"split": "train"}, *ROWS[1:]]
    assert is_unsplit("Rows-v0")
    assert is_unsplit("Rows-v0", tasks=plain)
    assert is_unsplit("envhub/Math-v0", data_dir=tmp_path)
    assert not is_unsplit("Rows-v0", tasks=marked)
    assert not is_unsplit("Rows-v0", tasks={"train": plain})
    assert not is_unsplit("Rows-v0", tasks=save(tmp_path / "sums_train.jsonl"))
    assert not is_unsplit("envhub/Math-v0")
    assert not is_unsplit("tests.toys:Plain-v0")
