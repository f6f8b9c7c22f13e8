"""The groups of episodes that show why a run has stalled."""

from collections.abc import Mapping

from envhub.agents import EpisodeStore
from envhub.integrations.viewer.curves.stalls import Cause, Stall
from envhub.integrations.viewer.replays import FAULTED

_GROUPS = 3
_ITERATIONS = 5
_CUT_REPLIES = """(
    SELECT total(json_extract(turn.value, '$.finish_reason') = 'length')
    FROM json_each(episode, '$.trajectories') AS own, json_each(own.value, '$.turns') AS turn
)"""
_ALIKE = "count(score) > 1 AND min(score) = max(score)"
# For each cause, how strongly an episode shows it, and which groups count.
_MEASURES: Mapping[Cause, tuple[str, str]] = {
    "faults": (FAULTED, "1"),
    "all fail": (f"NOT {FAULTED}", "max(success) = 0"),
    "all succeed": ("success", "min(success) = 1"),
    "equal rewards": (f"NOT {FAULTED}", _ALIKE),
    "filtered": (f"NOT {FAULTED}", "min(score) < max(score)"),
    "cut off": (_CUT_REPLIES, "1"),
    "invalid": ("invalid", "1"),
    "repetition": ("repeated", "1"),
    "entropy": (f"NOT {FAULTED}", f"{_ALIKE} AND min(steps) = max(steps)"),
}


def groups_showing(store: EpisodeStore, stall: Stall) -> list[dict[str, object]]:
    """A few of the latest groups that show a stall's cause, each with its plainest episode."""
    if stall.cause not in _MEASURES:
        return []
    measure, condition = _MEASURES[stall.cause]
    query = f"""
        WITH measured AS (
            SELECT iteration, env, task, task_seed, score, success, steps, {measure} AS amount,
                first_value(id) OVER (
                    PARTITION BY env, task, task_seed ORDER BY {measure} DESC, id
                ) AS plainest
            FROM episodes WHERE phase = 'train' AND iteration = ?
        )
        SELECT plainest, iteration, task FROM measured GROUP BY plainest
        HAVING total(amount) > 0 AND {condition} ORDER BY total(amount) DESC, plainest
    """
    rows: list[tuple[int, int, str]] = []
    for iteration in range(stall.iteration, stall.iteration - _ITERATIONS, -1):
        if len(rows) < _GROUPS:
            rows += store.query(query, [iteration])
    return [dict(zip(("episode", "iteration", "task"), r, strict=True)) for r in rows[:_GROUPS]]
