"""Passing groups between ranks, so that all of them hold the same list."""

import itertools
from collections.abc import Callable, Iterable

from envhub.agents.records.codec import Json, from_json, to_json
from envhub.agents.records.episodes import Group, Task
from envhub.integrations.ranks import Ranks


def share_out(ranks: Ranks, work: Callable[[], Iterable[Group]]) -> list[Group]:
    """The whole list, of which each rank's `work` gives the items `[index::count]`."""
    if ranks.count == 1:
        return [*work()]
    shares = ranks.each(lambda: [*map(_write, work())])
    return [_read(group) for row in itertools.zip_longest(*shares) for group in row if group]


def from_first(ranks: Ranks, groups: Iterable[Group]) -> list[Group]:
    """Only the first rank goes through `groups`."""
    if ranks.count == 1:
        return [*groups]
    return [*map(_read, ranks.first(lambda: [*map(_write, groups)]))]


def _write(group: Group) -> Json:
    task = group.task
    return {"task": [task.env, task.id, task.seed], "episodes": [*map(to_json, group.episodes)]}


def _read(data: Json) -> Group:
    return Group(Task(*data["task"]), tuple(map(from_json, data["episodes"])))
