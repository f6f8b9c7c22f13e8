"""Passing groups between ranks, so that all of them hold the same list."""

import itertools
from collections.abc import Callable, Iterable

from envhub.agents import Group, Task
from envhub.agents.records.codec import Json, from_json, to_json
from envhub.integrations.ranks import Ranks


def share_out(ranks: Ranks, work: Callable[[], Iterable[Group]]) -> list[Group]:
    """All ranks' groups in order, where each rank's `work` gives the items `[index::count]`."""
    if ranks.count == 1:
        return list(work())
    shares = ranks.each(lambda: [_write(group) for group in work()])
    return [_read(group) for row in itertools.zip_longest(*shares) for group in row if group]


def from_first(ranks: Ranks, work: Callable[[], Iterable[Group]]) -> list[Group]:
    """The groups that `work` gives on the first rank, which alone calls it."""
    if ranks.count == 1:
        return list(work())
    return [_read(data) for data in ranks.first(lambda: [_write(group) for group in work()])]


def _write(group: Group) -> Json:
    task = group.task
    episodes = [to_json(episode) for episode in group.episodes]
    return {"task": [task.env, task.id, task.seed], "episodes": episodes}


def _read(data: Json) -> Group:
    return Group(Task(*data["task"]), tuple(map(from_json, data["episodes"])))
