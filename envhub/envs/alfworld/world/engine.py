"""The rules of play: which commands a state admits, what they do, and when a game is won."""

from typing import TypeVar

from envhub.envs.alfworld.world.game import NOTHING, Command, HouseholdGame, WorldState
from envhub.envs.alfworld.world.goals import LOOK, PLACE_TWO, Mark

_T = TypeVar("_T")


def admissible(game: HouseholdGame, state: WorldState) -> dict[str, Command]:
    """Every command that does something, by its text."""
    moves = game.anywhere.copy()
    objects = game.objects
    held = state.held
    for r in game.receptacles_at[state.location]:
        name = game.receptacles[r]
        del moves[f"go to {name}"]
        moves[f"examine {name}"] = Command("examine", r)
        if r in game.openable:
            verb = "close" if state.opened[r] else "open"
            moves[f"{verb} {name}"] = Command(verb, r)
        within_reach = not is_shut(game, state, r)
        for item in state.contents[r]:
            if item in game.toggleable:
                moves[f"use {objects[item]}"] = Command("use", r, item)
            if held == NOTHING and within_reach and item in game.pickupable:
                moves[f"take {objects[item]} from {name}"] = Command("take", r, item)
        if held == NOTHING:
            continue
        if within_reach and game.object_types[held] in game.accepts[r]:
            verb, link = ("put", "in/on") if game.rules.old_dialect else ("move", "to")
            moves[f"{verb} {objects[held]} {link} {name}"] = Command("put", r, held)
        if (treatment := game.treatment_at[r]) and held in game.treatable[treatment]:
            moves[f"{treatment.verb} {objects[held]} with {name}"] = Command("treat", r, held)
    if held != NOTHING:
        moves[f"examine {objects[held]}"] = Command("inspect", item=held)
    if held in game.knives:
        for item in game.sliceable.intersection(state.lying[state.location]):
            moves[f"slice {objects[item]} with {objects[held]}"] = Command("slice", item=item)
    return moves


def apply(game: HouseholdGame, state: WorldState, move: Command) -> WorldState:
    """The state after an admissible move. After one that only looks, it is the same object."""
    verb, r, item = move
    location, held, opened, contents, lying, marks, taken = state
    if verb == "go":
        location = game.location_of[r]
    elif verb in ("open", "close"):
        opened = replaced(opened, r, verb == "open")
    elif verb == "take":
        held = item
        taken = taken | {(item, r)}
        contents = _without(contents, r, item)
        lying = _without(lying, location, item)
    elif verb == "put":
        held = NOTHING
        taken = taken - {(item, r)}
        contents = _with(contents, r, item)
        lying = _with(lying, location, item)
    elif verb == "treat" and (treatment := game.treatment_at[r]):
        marks = replaced(marks, item, marks[item] & ~treatment.removes | treatment.gives)
    elif verb in ("use", "slice"):
        marks = replaced(
            marks, item, marks[item] | (Mark.TOGGLED if verb == "use" else Mark.SLICED)
        )
    else:
        return state
    return WorldState(location, held, opened, contents, lying, marks, taken)


def is_won(game: HouseholdGame, state: WorldState) -> bool:
    if game.goal.task_type == LOOK:
        return state.held in game.wanted and any(
            state.marks[lamp] & Mark.TOGGLED
            for r in game.receptacles_at[state.location]
            for lamp in game.lamps.intersection(state.contents[r])
        )
    for r in game.targets:
        if there := game.wanted.intersection(state.contents[r]):
            if game.treatment:
                there = frozenset(o for o in there if state.marks[o] & game.treatment.gives)
            if len(there) > (game.goal.task_type == PLACE_TWO):
                return True
    return False


def is_shut(game: HouseholdGame, state: WorldState, receptacle: int) -> bool:
    return receptacle in game.openable and not state.opened[receptacle]


def replaced(values: tuple[_T, ...], index: int, value: _T) -> tuple[_T, ...]:
    return (*values[:index], value, *values[index + 1 :])


_Places = tuple[tuple[int, ...], ...]


def _with(places: _Places, place: int, item: int) -> _Places:
    return replaced(places, place, tuple(sorted({*places[place], item})))


def _without(places: _Places, place: int, item: int) -> _Places:
    return replaced(places, place, tuple([other for other in places[place] if other != item]))
