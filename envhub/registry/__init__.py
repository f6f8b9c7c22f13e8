"""Environment ids: the hub's list, plug-ins, making an environment by id, and task ids."""

from envhub.registry.lookup import (
    DEFAULT_MAX_EPISODE_STEPS,
    find_spec,
    is_game,
    is_simulated,
    make,
    maker,
    makes_simulated,
    takes_argument,
)

__all__ = [
    "DEFAULT_MAX_EPISODE_STEPS",
    "find_spec",
    "is_game",
    "is_simulated",
    "make",
    "maker",
    "makes_simulated",
    "takes_argument",
]
