"""Finding episodes by a store's columns and indexes, so that none has to be decoded."""

import json
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Interval

from envhub.agents import EpisodeStore
from envhub.integrations.viewer.replays import FAULTED, GROUP, replays_in
from envhub.integrations.viewer.results import Seat, result_json

SqlInt = Annotated[int, Interval(ge=0, lt=10**18)]

PAGE_SIZE = 50
MAX_GROUP = 64
_OUTCOMES = {
    "": "1",
    "success": "success = 1",
    "failure": f"success = 0 AND NOT {FAULTED}",
    "fault": FAULTED,
    "replayed": "1",
}
_SHOWN = ("id", "phase", "iteration", "task", "termination", "score", "success", "steps")
_AMONG = "id IN (SELECT value FROM json_each(?))"
_SEATS = """
SELECT json_extract(value, '$.agent', '$.player', '$.score', '$.success')
FROM episodes, json_each(iif(json_valid(episode), episode, '{}'), '$.trajectories')
WHERE episodes.id = ? AND type = 'object'
"""


@dataclass(frozen=True)
class EpisodeQuery:
    """A page of the episodes that pass some filters. `task` is any part of a task's id.

    Episodes that were played again pass only the outcome `replayed`. With `around`, the page is the
    one that has that episode, or would have it.
    """

    task: str = ""
    outcome: Literal["", "success", "failure", "fault", "replayed"] = ""
    phase: str = ""
    iteration: SqlInt | None = None
    page: SqlInt = 1
    around: SqlInt | None = None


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
    # The table's rows are wide, and this index holds all that a filter asks about.
    passing = f"FROM episodes INDEXED BY by_outcome WHERE {' AND '.join(['1', *active])}"
    values: list[object] = [*active.values()]
    matches = f"{passing} AND {_OUTCOMES[wanted.outcome]}"
    replayed = 0
    if (replays := replays_in(store)) or wanted.outcome == "replayed":
        values.append(json.dumps([*replays]))
        [(replayed,)] = store.query(f"SELECT count(*) {passing} AND {_AMONG}", values)
        matches += f" AND {_AMONG}" if wanted.outcome == "replayed" else f" AND NOT {_AMONG}"
    [(total,)] = store.query(f"SELECT count(*) {matches}", values)
    page = wanted.page
    if wanted.around is not None:
        [(newer,)] = store.query(f"SELECT count(*) {matches} AND id > ?", [*values, wanted.around])
        page = newer // PAGE_SIZE + 1
    pages = max(math.ceil(total / PAGE_SIZE), 1)
    page = min(max(page, 1), pages)
    ids = f"SELECT id {matches} ORDER BY id DESC LIMIT {PAGE_SIZE} OFFSET {(page - 1) * PAGE_SIZE}"
    query = f"SELECT {', '.join(_SHOWN)} FROM episodes WHERE id IN ({ids}) ORDER BY id DESC"
    rows = [dict(zip(_SHOWN, row, strict=True)) for row in store.query(query, values)]
    episodes = [row | {"result": _result(store, row)} for row in rows]
    counts = {"total": total, "replayed": replayed, "page": page, "pages": pages}
    return counts | {"episodes": episodes}


def group_of(
    store: EpisodeStore, number: int, without: Collection[int] = ()
) -> tuple[list[int], int]:
    """The ids of the `MAX_GROUP` episodes of its group nearest to it, and the group's size."""
    group = f"SELECT {GROUP} FROM episodes WHERE id = ?1"
    query = f"SELECT id FROM episodes INDEXED BY by_task WHERE ({GROUP}) = ({group})"
    rows = store.query(f"{query} ORDER BY abs(id - ?1)", [number])
    ids = [member for (member,) in rows if member not in without]
    return sorted(ids[:MAX_GROUP]), len(ids)


def _result(store: EpisodeStore, row: dict[str, Any]) -> dict[str, Any]:
    seats = [Seat(*json.loads(fields)) for (fields,) in store.query(_SEATS, [row["id"]])]
    return result_json(row["termination"], row["score"], row["success"], seats)
