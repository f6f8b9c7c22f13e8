"""The dense reward: how much nearer to a win a step has brought the player."""

from envhub.envs.alfworld.world.engine import apply, is_shut, is_won
from envhub.envs.alfworld.world.expert import Knowledge, next_command
from envhub.envs.alfworld.world.game import HouseholdGame, WorldState

_LONGEST_PLAN = 20  # putting one thing away and delivering two takes at most 15 steps
_SEARCH_WEIGHT = 0.5  # below 1, so that finding the thing pays more than looking for it


def progress(
    game: HouseholdGame, states: tuple[WorldState, WorldState], known: tuple[Knowledge, Knowledge]
) -> float:
    """The reward for a step, from the state and the player's knowledge before and after it."""
    before, after = (_steps_to_win(game, state) for state in states)
    if before is None:
        return 0.0
    if after is None:
        return -1.0
    gain = float(before - after)
    if _is_searching(game, known[0]):
        searched = _steps_to_search(game, known[0]) - _steps_to_search(game, known[1])
        gain += _SEARCH_WEIGHT * searched
    return gain


def _steps_to_win(game: HouseholdGame, state: WorldState) -> int | None:
    """How many steps the oracle needs to win, or None if it can't."""
    for steps in range(_LONGEST_PLAN):
        if is_won(game, state):
            return steps
        state = apply(game, state, next_command(game, Knowledge(state)))
    return None


def _is_searching(game: HouseholdGame, knowledge: Knowledge) -> bool:
    """Whether the expert has nothing to do with only the things that the player has seen."""
    return next_command(game, Knowledge(knowledge.state)).verb == "look"


def _steps_to_search(game: HouseholdGame, knowledge: Knowledge) -> int:
    """The steps to see into every unseen receptacle: one each, or two if shut and elsewhere."""
    state = knowledge.state
    return sum(
        2 if is_shut(game, state, r) and game.location_of[r] != state.location else 1
        for r in knowledge.unseen
    )
