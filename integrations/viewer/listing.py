"""Finding episodes by a store's columns and indexes, so that none has to be decoded."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Interval

from envhub.agents import EpisodeStore

SqlInt = Annotated[int, Interval(ge=0, lt=10**18)]

PAGE_SIZE = 50
MAX_GROUP = 64
_FAULTED = "(termination = 'fault' OR (termination = 'timeout' AND score IS NULL))"
_OUTCOMES = {
    "": "1",
    "success": "success = 1",
    "failure": f"success = 0 AND NOT {_FAULTED}",
    "fault": _FAULTED,
}
_SHOWN = ("id", "phase", "iteration", "task", "termination", "score", "success", "steps")
_GROUP = "phase, iteration, env, task, task_seed"


@dataclass(frozen=True)
class EpisodeQuery:
    """A page of the episodes that pass some filters. `task` is any part of a task's id."""

    task: str = ""
    outcome: Literal["", "success", "failure", "fault"] = ""
    phase: str = ""
    iteration: SqlInt | None = None
    page: SqlInt = 1


def phases_of(store: EpisodeStore) -> dict[str, int]:
    """The last iteration of each phase.

    The query jumps through an index that `GROUP BY` would read in full.
    """
    query = (
        "SELECT phase, iteration FROM episodes "
        "WHERE phase = (SELECT min(phase) FROM episodes WHERE phase > ?) "
        "ORDER BY iteration DESC LIMIT 1"
    )
    phases: dict[str, int] = {}
    while rows := store.query(query, [next(reversed(phases), "")]):
        phases |= rows
    return phases


def page_of(store: EpisodeStore, wanted: EpisodeQuery) -> dict[str, Any]:
    """One page of episodes, the newest first. A page past the end gives the last page."""
    filters = {
        "instr(task, ?)": wanted.task or None,
        "phase = ?": wanted.phase or None,
        "iteration = ?": wanted.iteration,
    }
    active = {test: value for test, value in filters.items() if value is not None}
    where = " AND ".join([_OUTCOMES[wanted.outcome], *active])
    values = list(active.values())
    # The table's rows are wide, and this index holds all that a filter asks about.
    matches = f"FROM episodes INDEXED BY by_outcome WHERE {where}"
    [(total,)] = store.query(f"SELECT count(*) {matches}", values)
    pages = max(math.ceil(total / PAGE_SIZE), 1)
    page = min(max(wanted.page, 1), pages)
    ids = f"SELECT id {matches} ORDER BY id DESC LIMIT {PAGE_SIZE} OFFSET {(page - 1) * PAGE_SIZE}"
    query = f"SELECT {', '.join(_SHOWN)} FROM episodes WHERE id IN ({ids}) ORDER BY id DESC"
    episodes = [dict(zip(_SHOWN, row, strict=True)) for row in store.query(query, values)]
    return {"total": total, "page": page, "pages": pages, "episodes": episodes}


def group_of(store: EpisodeStore, number: int) -> tuple[list[int], int]:
    """The ids of the `MAX_GROUP` episodes of its group nearest to it, and the group's size."""
    group = f"SELECT {_GROUP} FROM episodes WHERE id = ?1"
    query = f"SELECT id FROM episodes INDEXED BY by_task WHERE ({_GROUP}) = ({group})"
    ids = [row[0] for row in store.query(f"{query} ORDER BY abs(id - ?1)", [number])]
    return sorted(ids[:MAX_GROUP]), len(ids)
