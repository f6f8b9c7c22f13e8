"""The rules of play: which commands a state admits, what they do, and when a game is won."""

from typing import TypeVar

from envhub.envs.alfworld.world.game import NOTHING, Command, HouseholdGame, WorldState
from envhub.envs.alfworld.world.goals import LOOK, PLACE_TWO, ObjectFlag

_T = TypeVar("_T")
_Places = tuple[tuple[int, ...], ...]


def admissible(game: HouseholdGame, state: WorldState) -> dict[str, Command]:
    """Every command that does something, by its text."""
    commands = game.anywhere.copy()
    objects = game.objects
    held = state.held
    for r in game.receptacles_at[state.location]:
        name = game.receptacles[r]
        del commands[f"go to {name}"]
        commands[f"examine {name}"] = Command("examine", r)
        if r in game.openable:
            verb = "close" if state.opened[r] else "open"
            commands[f"{verb} {name}"] = Command(verb, r)
        within_reach = not is_shut(game, state, r)
        for item in state.contents[r]:
            if item in game.toggleable:
                commands[f"use {objects[item]}"] = Command("use", r, item)
            if held == NOTHING and within_reach and item in game.pickupable:
                commands[f"take {objects[item]} from {name}"] = Command("take", r, item)
        if held == NOTHING:
            continue
        if within_reach and game.object_types[held] in game.accepts[r]:
            verb, link = ("put", "in/on") if game.version.old_dialect else ("move", "to")
            commands[f"{verb} {objects[held]} {link} {name}"] = Command("put", r, held)
        appliance = game.appliance_at[r]
        if appliance and held in game.treatable[appliance]:
            commands[f"{appliance.verb} {objects[held]} with {name}"] = Command("treat", r, held)
    if held != NOTHING:
        commands[f"examine {objects[held]}"] = Command("inspect", item=held)
    if held in game.knives:
        for item in game.sliceable.intersection(state.lying[state.location]):
            commands[f"slice {objects[item]} with {objects[held]}"] = Command("slice", item=item)
    return commands


def apply(game: HouseholdGame, state: WorldState, command: Command) -> WorldState:
    """The state after an admissible command. One that only looks returns `state` itself."""
    verb, r, item = command
    location, held, opened, contents, lying, flags, taken = state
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
    elif verb == "treat" and (appliance := game.appliance_at[r]):
        flags = replaced(flags, item, flags[item] & ~appliance.removes | appliance.gives)
    elif verb in ("use", "slice"):
        gained = ObjectFlag.TOGGLED if verb == "use" else ObjectFlag.SLICED
        flags = replaced(flags, item, flags[item] | gained)
    else:
        return state
    return WorldState(location, held, opened, contents, lying, flags, taken)


def is_won(game: HouseholdGame, state: WorldState) -> bool:
    if game.goal.task_type == LOOK:
        return state.held in game.wanted and any(
            state.flags[lamp] & ObjectFlag.TOGGLED
            for r in game.receptacles_at[state.location]
            for lamp in game.lamps.intersection(state.contents[r])
        )
    needed = 2 if game.goal.task_type == PLACE_TWO else 1
    for r in game.targets:
        if there := game.wanted.intersection(state.contents[r]):
            if game.appliance:
                there = frozenset(o for o in there if state.flags[o] & game.appliance.gives)
            if len(there) >= needed:
                return True
    return False


def is_shut(game: HouseholdGame, state: WorldState, receptacle: int) -> bool:
    return receptacle in game.openable and not state.opened[receptacle]


def replaced(values: tuple[_T, ...], index: int, value: _T) -> tuple[_T, ...]:
    """A copy of `values` with `value` at `index`."""
    return (*values[:index], value, *values[index + 1 :])


def _with(places: _Places, place: int, item: int) -> _Places:
    return replaced(places, place, tuple(sorted({*places[place], item})))


def _without(places: _Places, place: int, item: int) -> _Places:
    return replaced(places, place, tuple([other for other in places[place] if other != item]))
