"""What the game says, letter for letter as the original does."""

from collections.abc import Iterable, Sequence

from envhub.envs.alfworld.world.game import NOTHING, Command, HouseholdGame, WorldState
from envhub.envs.alfworld.world.goals import ObjectFlag

INVALID = "Nothing happens."
TASK_PREFIX = "Your task is to: "

_ADJECTIVES = {ObjectFlag.HOT: "hot", ObjectFlag.COOL: "cool", ObjectFlag.CLEAN: "clean"}


def introduction(game: HouseholdGame) -> str:
    """The first observation, which ends with the task."""
    room = _look(game, game.start, at_start=True)
    return f"-= Welcome to TextWorld, ALFRED! =-\n\n{room}\n\n{game.sentence}"


def reply(game: HouseholdGame, state: WorldState, command: Command) -> str:
    """The answer to `command`, which has led to `state`."""
    verb, r, item = command
    place = game.receptacles[r] if r != NOTHING else ""
    thing = game.objects[item] if item != NOTHING else ""
    match verb:
        case "go":
            name = game.locations[state.location] if game.version.old_dialect else place
            return f"You arrive at {name}. {_describe(game, state, r)}"
        case "examine":
            return _describe(game, state, r)
        case "open":
            return f"You open the {place}. {_describe(game, state, r)}"
        case "close":
            return f"You close the {place}."
        case "take":
            return f"You pick up the {thing} from the {place}."
        case "put" if game.version.old_dialect:
            return f"You put the {thing} in/on the {place}."
        case "put":
            return f"You move the {thing} to the {place}."
        case "treat" if appliance := game.appliance_at[r]:
            return f"You {appliance.verb} the {thing} using the {place}."
        case "use":
            return f"You turn on the {thing}."
        case "slice":
            return f"You sliced the {thing} with the {game.objects[state.held]}."
        case "inspect":
            return _inspect(game, state, item)
        case "look":
            return _look(game, state)
        case "inventory" if state.held == NOTHING:
            return "You are not carrying anything."
        case "inventory":
            return f"You are carrying: a {game.objects[state.held]}."
    return game.version.help or INVALID


def _describe(game: HouseholdGame, state: WorldState, r: int) -> str:
    name = game.receptacles[r]
    if r not in game.openable:
        return f"On the {name}, you see {_list_objects(game, state.contents[r])}."
    if state.opened[r]:
        return f"The {name} is open. In it, you see {_list_objects(game, state.contents[r])}."
    return f"The {name} is closed."


def _look(game: HouseholdGame, state: WorldState, at_start: bool = False) -> str:
    here = game.receptacles_at[state.location]
    if not here:
        seen = _join_names([f"a {name}" for name in game.receptacles if at_start])
        return f"You are in the middle of a room. Looking quickly around you, you see {seen}."
    # The original takes an object to be on the floor once for each receptacle that it has left.
    beside = [o for o in state.lying[state.location] for r in here if (o, r) in state.taken]
    facing = _join_names([game.receptacles[r] for r in here])
    return f"You are facing the {facing}. Next to it, you see {_list_objects(game, beside)}."


def _inspect(game: HouseholdGame, state: WorldState, item: int) -> str:
    name = game.objects[item]
    flags = state.flags[item]
    if item in game.containers:
        inside = _list_objects(game, game.inner_objects[item])
        return f"This is a normal {name}. In it, you see {inside}."
    if flags & ObjectFlag.HOT:  # a file may start an object both hot and cool
        flags &= ~ObjectFlag.COOL
    words = " and ".join(word for flag, word in _ADJECTIVES.items() if flags & flag)
    if words and flags & ObjectFlag.SLICED:
        return f"This is a {words} sliced {name}."
    if words:
        return f"This is a {'cold' if words == 'cool' else words} {name}."
    if flags & ObjectFlag.TOGGLED and item in game.toggleable:
        return f"This {name} is on."
    if flags & ObjectFlag.SLICED and item in game.sliceable:
        return f"This is a sliced {name}."
    return f"There's nothing special about {name}."


def _list_objects(game: HouseholdGame, items: Iterable[int]) -> str:
    return _join_names([f"a {game.objects[item]}" for item in items])


def _join_names(names: Sequence[str]) -> str:
    if len(names) < 2:
        return names[0] if names else "nothing"
    return f"{', '.join(names[:-1])}, and {names[-1]}"
