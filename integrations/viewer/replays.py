"""Which episodes of a store were played again after a fault, and so no longer count."""

from collections import defaultdict

from envhub.agents import EpisodeStore
from envhub.integrations.evaluation.reports.results import Results

FAULTED = (
    "(termination = 'fault' OR termination IN ('error', 'unreadable', 'timeout') AND score IS NULL)"
)
"""`outcome_of` in SQL."""

GROUP = "phase, iteration, env, task, task_seed"

# Training stores only an episode's last attempt, so its many rows need not be read.
_NEAR_FAULTS = f"""
SELECT id, {FAULTED}, {GROUP}, seed FROM episodes INDEXED BY by_task WHERE task IN (
    SELECT task FROM episodes INDEXED BY by_outcome
    WHERE success = 0 AND termination IN ('fault', 'error', 'unreadable', 'timeout')
    AND phase NOT IN ('train', 'val', 'test', 'protocol') AND {FAULTED}
) ORDER BY id
"""
_JOB = "SELECT json_extract(episode, '$.job') FROM episodes WHERE id = ? AND json_valid(episode)"


def replays_in(store: EpisodeStore) -> dict[int, int]:
    """For the id of each episode that was played again, the id of the one that replaces it.

    An episode replaces a fault with its group, seed and job. In an evaluation's own store it
    replaces any such episode, as in the report, since a workflow may have to replay a whole group.
    """
    attempts = defaultdict[tuple[object, ...], list[tuple[int, bool]]](list)
    for number, faulted, *start in store.query(_NEAR_FAULTS):
        attempts[tuple(start)].append((number, faulted))
    is_evaluation = Results.holds(store.path)
    replays = {}
    for same_seed in attempts.values():
        if len(same_seed) == 1 or not (is_evaluation or any(fault for _, fault in same_seed)):
            continue
        successors: dict[object, int] = {}
        for number, faulted in reversed(same_seed):
            job = None if is_evaluation else tuple(store.query(_JOB, [number]))
            if job in successors and (faulted or is_evaluation):
                replays[number] = successors[job]
            else:
                successors[job] = number
    return replays
