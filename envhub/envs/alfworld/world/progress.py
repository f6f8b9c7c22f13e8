"""The dense reward: how much nearer to a win a step has brought the player."""

from envhub.envs.alfworld.world.engine import apply, is_shut, is_won
from envhub.envs.alfworld.world.expert import Knowledge, next_move
from envhub.envs.alfworld.world.game import HouseholdGame, WorldState

_LONGEST_PLAN = 20  # putting one thing away and delivering two takes at most 15 steps
_SEARCH_WEIGHT = 0.5  # below 1, so that finding the thing pays more than looking for it


def progress(
    game: HouseholdGame,
    truths: tuple[WorldState, WorldState],
    memories: tuple[Knowledge, Knowledge],
) -> float:
    """For a step from the first state to the second, given what the player had seen in each."""
    before, after = (_steps_to_win(game, state) for state in truths)
    if before is None:
        return 0.0
    if after is None:
        return -1.0
    gain = float(before - after)
    if _is_searching(game, memories[0]):
        gain += _SEARCH_WEIGHT * (
            _steps_to_search(game, memories[0]) - _steps_to_search(game, memories[1])
        )
    return gain


def _steps_to_win(game: HouseholdGame, state: WorldState) -> int | None:
    """For the oracle. None if no win is left."""
    for steps in range(_LONGEST_PLAN):
        if is_won(game, state):
            return steps
        state = apply(game, state, next_move(game, Knowledge(state)))
    return None


def _is_searching(game: HouseholdGame, memory: Knowledge) -> bool:
    """Whether the expert has nothing to do with only the things that the player has seen."""
    return next_move(game, Knowledge(memory.state)).verb == "look"


def _steps_to_search(game: HouseholdGame, memory: Knowledge) -> int:
    """To see into all that is unseen: a step for each, and two for a shut one that is elsewhere."""
    state = memory.state
    return sum(
        1 + (is_shut(game, state, r) and game.location_of[r] != state.location)
        for r in memory.unseen
    )
