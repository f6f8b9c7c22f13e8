"""The expert, which knows a task's solution."""

from collections.abc import Sequence

from envhub.envs.tau.domains.database import Database
from envhub.envs.tau.domains.toolset import Toolset
from envhub.envs.tau.task import TauTask
from envhub.tools.calls import Call


def calls_left(
    task: TauTask, toolset: Toolset, db: Database, played: Sequence[Call]
) -> list[Call] | None:
    """The calls of the solution that lead from `db` to its goal, or None if there are none.

    Args:
        played: The calls that have succeeded so far.
    """
    start = goal = Database(task.tables)
    unplayed = []
    writes = []
    earlier = list(played)
    for call in task.solution:
        outcome = toolset.call(call, goal)
        if not outcome.db.equals(goal):
            writes.append(call)
        if call in earlier:
            earlier.remove(call)
        elif not outcome.finished.failed:  # some official solutions have calls that fail
            unplayed.append(call)
        goal = outcome.db
    if db.equals(goal) and not db.equals(start):
        return []
    plans = [unplayed, *(writes[first:] for first in reversed(range(len(writes))))]
    return next((plan for plan in plans if toolset.play(plan, db).equals(goal)), None)
