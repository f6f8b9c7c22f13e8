"""Which split an evaluation plays."""

import sys
from collections.abc import Sequence

from envhub.agents import EnvPool
from envhub.errors import EmptySplit
from envhub.integrations.settings.player_setup import PlayerSetup
from envhub.io.terminal import printable


def open_split(split: str | None, setups: Sequence[PlayerSetup]) -> EnvPool:
    """The first setup's pool for `split`, or else for `test`.

    A task file that names no split is played whole, unless one of the models has trained on it.
    """
    setup = setups[0]
    if split:
        return setup.open_pool(split)
    try:
        envs = setup.open_pool("test")
    except EmptySplit:  # a file of one row has no tenth to hold out
        envs = setup.open_pool("all")
        if envs.is_unsplit:
            return envs
        envs.close()
        raise
    if not envs.is_unsplit:
        return envs
    for saved in (other.saved for other in setups):
        if saved and saved.has_learnt(envs.env, setup.env_arguments(), envs.tasks_sketch):
            note = f"{saved.model} has trained on these tasks, so only the test split is played."
            print(printable(note), file=sys.stderr)
            return envs
    envs.close()
    return setup.open_pool("all")


def split_name(envs: EnvPool) -> str:
    """What results call the pool's split. Tasks that are not split are not held out."""
    return envs.split if envs.has_splits else "all"
