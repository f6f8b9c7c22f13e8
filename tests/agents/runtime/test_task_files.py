"""The tasks that a pool offers from a user's files and rows."""

import asyncio
import json
import os
import pickle

import gymnasium as gym
import pytest
from hypothesis import given
from hypothesis import strategies as st

from envhub import make_vec
from envhub.agents import EnvPool
from envhub.io import shared_file
from envhub.io.shared_file import LongList, SharedFile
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
    assert not is_unsplit("tests.support.toys:Plain-v0")


def answers_of_two_instances(envs, meanwhile=lambda: None):
    """The second instance is made only after `meanwhile`."""

    async def play():
        async with envs.session(envs.task(7)) as first:
            meanwhile()
            async with envs.session(envs.task(39)) as second:
                return [await session.expert_action() for session in (first, second)]

    return asyncio.run(play())


@pytest.mark.parametrize("isolation", ["inline", "process"])
def test_a_pool_reads_its_file_once_and_the_next_pool_sees_an_edit(tmp_path, cache, isolation):
    path = save(tmp_path / "sums.jsonl")
    before = path.stat()

    def edit():
        save(path, ROWS[::-1])
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    with EnvPool("Rows-v0", {"tasks": path}, split="all", isolation=isolation) as envs:
        assert answers_of_two_instances(envs, edit) == ["answer[8]", "answer[40]"]
    assert envs.is_unsplit
    assert envs.task_ids == [f"sums/{number}" for number in range(1, 41)]
    envs = EnvPool("Rows-v0", {"tasks": path}, split="all", isolation="inline")
    assert answers_of_two_instances(envs) == ["answer[33]", "answer[1]"]
    assert not cache.exists()


def noted(path):
    with path.open("a") as file:
        file.write(f"{os.getpid()}\n")
    return "loaded"


class Noting:
    """Notes each process that unpickles it."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return noted, (self.path,)


def test_only_one_worker_loads_the_rows_of_a_list_that_are_not_played(tmp_path):
    rows = [ROWS[0] | {"note": Noting(tmp_path / "loads")}, *ROWS[1:]]
    envs = make_vec("Rows-v0", 2, tasks=rows, split="all")
    questions, _ = envs.reset(options={"task": "task/3"})
    envs.close()
    assert [*questions] == ["What is 2 + 1?"] * 2
    assert len((tmp_path / "loads").read_text().split()) == 1


def test_instances_in_this_process_prepare_the_rows_of_a_list_once():
    first, second = (env.unwrapped for env in make_vec("Rows-v0", 2, isolation="inline").envs)
    assert first.tasks is second.tasks


@pytest.fixture(scope="module")
def file():
    made = SharedFile.create()
    yield made
    os.close(made.descriptor)


@given(st.lists(st.lists(st.none() | st.integers() | st.text(), max_size=40), max_size=3))
def test_long_lists_come_back_whole_from_the_file_and_from_a_plain_pickle(file, lists):
    file.write_head([*map(LongList, lists)])
    stored = file.read_head()
    assert [[items[i] for i in range(len(items))] for items in stored] == lists
    assert [[*items] for items in pickle.loads(pickle.dumps(stored))] == lists


def test_rows_that_share_a_large_value_do_not_each_get_a_copy(file, monkeypatch):
    monkeypatch.setattr(shared_file, "_ALWAYS_SPLIT_BYTES", 0)
    book, size = "word " * 10_000, os.fstat(file.descriptor).st_size
    rows = [row | {"context": book} for row in ROWS]
    file.write_head(LongList(rows))
    assert [*file.read_head()] == rows
    assert os.fstat(file.descriptor).st_size - size < 2 * len(book)
