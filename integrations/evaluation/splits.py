"""Which split an evaluation plays, and by which protocol."""

import sys
from collections.abc import Sequence
from typing import TypeVar

from envhub.agents import EnvPool
from envhub.errors import EmptySplit
from envhub.integrations.evaluation.settings import EvalSettings
from envhub.integrations.settings.checking import SettingError
from envhub.integrations.settings.player_setup import PlayerSetup
from envhub.io.terminal import printable

_Settings = TypeVar("_Settings", bound=EvalSettings)


def with_protocol(settings: _Settings, setups: Sequence[PlayerSetup]) -> tuple[_Settings, str]:
    """The settings with their protocol's split and tasks, and its label, which may be empty."""
    name = settings.protocol
    if not name:
        return settings, ""
    saved = [setup.saved.protocols(str(setup.env)) for setup in setups if setup.saved]
    found = {protocols[name] for protocols in saved if name in protocols}
    if not found:
        known = ", ".join(sorted({known for protocols in saved for known in protocols}))
        raise SettingError(
            f"`protocol` {name!r} is not in the model's saved settings, which have "
            f"{printable(known) or 'none'}: name one of its run's, or give `split` and `tasks`"
        )
    if len(found) > 1:
        raise SettingError(f"the checkpoints' runs differ in `protocol` {name!r}: give `split`")
    [protocol] = found
    tasks = settings.tasks if "tasks" in settings.model_fields_set else protocol.tasks
    return settings.model_copy(update={"split": protocol.split, "tasks": tasks}), protocol.label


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
