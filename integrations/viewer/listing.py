"""Finding episodes by a store's columns and indexes, so that none has to be decoded."""

from dataclasses import dataclass
from typing import Any

from envhub.agents import EpisodeStore
from envhub.errors import check_choice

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
    """`task` is any part of a task's id. What is empty lets all through."""

    task: str = ""
    outcome: str = ""
    phase: str = ""
    iteration: int | None = None

    def __post_init__(self) -> None:
        check_choice("outcome", self.outcome, _OUTCOMES)


def phases_of(store: EpisodeStore) -> dict[str, int]:
    """Each one's last iteration. It jumps through an index that `GROUP BY` would read in full."""
    query = (
        "SELECT phase, iteration FROM episodes "
        "WHERE phase = (SELECT min(phase) FROM episodes WHERE phase > ?) "
        "ORDER BY iteration DESC LIMIT 1"
    )
    phases: dict[str, int] = {}
    while rows := store.query(query, [next(reversed(phases), "")]):
        phases |= rows
    return phases


def page_of(store: EpisodeStore, wanted: EpisodeQuery, page: int) -> dict[str, Any]:
    """The newest first. A page past the end gives the last."""
    tests = {"instr(task, ?)": wanted.task, "phase = ?": wanted.phase}
    given: dict[str, object] = {test: value for test, value in tests.items() if value}
    given |= {} if wanted.iteration is None else {"iteration = ?": wanted.iteration}
    where = " AND ".join([_OUTCOMES[wanted.outcome], *given])
    values = [*given.values()]
    # The table's rows are wide, and this index holds all that a filter asks about.
    matches = f"FROM episodes INDEXED BY by_outcome WHERE {where}"
    [(total,)] = store.query(f"SELECT count(*) {matches}", values)
    pages = max(-(-total // PAGE_SIZE), 1)
    page = min(max(page, 1), pages)
    ids = f"SELECT id {matches} ORDER BY id DESC LIMIT {PAGE_SIZE} OFFSET {(page - 1) * PAGE_SIZE}"
    query = f"SELECT {', '.join(_SHOWN)} FROM episodes WHERE id IN ({ids}) ORDER BY id DESC"
    episodes = [dict(zip(_SHOWN, row, strict=True)) for row in store.query(query, values)]
    return {"total": total, "page": page, "pages": pages, "episodes": episodes}


def group_of(store: EpisodeStore, number: int) -> tuple[list[int], int]:
    """The ids of the `MAX_GROUP` episodes of its group nearest to it, and the group's size."""
    own = f"SELECT {_GROUP} FROM episodes WHERE id = ?1"
    query = f"SELECT id FROM episodes INDEXED BY by_task WHERE ({_GROUP}) = ({own})"
    ids = [row[0] for row in store.query(f"{query} ORDER BY abs(id - ?1)", [number])]
    return sorted(ids[:MAX_GROUP]), len(ids)
