import pytest
from hypothesis import given
from hypothesis import strategies as st

from envhub.registry.task_ids import NumberedTasks


@given(st.lists(st.integers(1, 12), min_size=2, max_size=2), st.sampled_from(["", "a", "abc"]))
def test_numbered_tasks_behave_as_the_list_of_them(counts, kinds):
    tasks = NumberedTasks(dict(zip(("train", "val"), counts, strict=True)), "all", kinds)
    listed = list(tasks)
    assert len(set(listed)) == len(tasks) == sum(counts) * max(len(kinds), 1)
    assert [tasks.index(task) for task in listed] == list(range(len(listed)))
    assert (tasks[-1], tasks[1::2], tasks) == (listed[-1], listed[1::2], listed)
    prefix = listed[0].rpartition("/")[0]
    for number in (counts[0], "00", "-1", "", "\u0661", "9" * 5000):
        assert f"{prefix}/{number}" not in tasks
    with pytest.raises(IndexError):
        tasks[len(listed)]
