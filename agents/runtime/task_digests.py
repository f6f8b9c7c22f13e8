"""Digests of the rows of a task file, so that an edit under the same id is noticed."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from envhub.agents.records.episodes import Task
from envhub.agents.runtime.env_hosts import Env
from envhub.agents.runtime.pool import EnvPool
from envhub.errors import Fault
from envhub.io.tables import digest_of
from envhub.tools.env import ToolEnv


class TaskDigests(NamedTuple):
    """A digest of some tasks' rows, and the files that all the environment's rows are from."""

    digest: str = ""
    files: Sequence[Path] = ()


async def digest_tasks(pool: EnvPool, tasks: Sequence[Task]) -> TaskDigests:
    """The digest of these tasks' rows. It is empty if the environment has none, or can't start."""
    if not tasks or not pool.traits.returns_results or pool.traits.roles:
        return TaskDigests()
    try:
        async with pool.session(tasks[0]) as session:
            return await session.call_env("rows", partial(_rows, sorted(task.id for task in tasks)))
    except Fault:
        return TaskDigests()


def _rows(ids: Sequence[str], env: Env) -> TaskDigests:
    if not isinstance(inner := env.unwrapped, ToolEnv):
        return TaskDigests()
    digest = digest_of(map(inner._tasks.row, ids))
    return TaskDigests(digest, [*getattr(inner._tasks, "files", ())])
