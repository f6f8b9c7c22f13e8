"""A scripted player. It has no plan to go stale: each move follows from the state alone.

To search as a player must, it is given a `Knowledge`, which holds only what replies have shown.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

from envhub.envs.alfworld.world.engine import apply, is_shut, is_won, replaced
from envhub.envs.alfworld.world.game import NOTHING, Command, HouseholdGame, WorldState
from envhub.envs.alfworld.world.goals import LOOK, PLACE_TWO, Mark


class Knowledge(NamedTuple):
    """The state as far as the player has seen it, and the receptacles that it has not seen into."""

    state: WorldState
    unseen: frozenset[int] = frozenset()

    @classmethod
    def at_start(cls, game: HouseholdGame) -> Self:
        blank = game.start._replace(
            contents=((),) * len(game.receptacles), marks=(0,) * len(game.objects)
        )
        return cls(blank, frozenset(range(len(game.receptacles))))

    def after(self, game: HouseholdGame, move: Command, truth: WorldState) -> "Knowledge":
        state = apply(game, self.state, move)
        r = move.receptacle
        if move.verb not in ("go", "open", "examine") or is_shut(game, truth, r):
            return Knowledge(state, self.unseen)
        contents = replaced(state.contents, r, truth.contents[r])
        return Knowledge(state._replace(contents=contents), self.unseen - {r})


def next_move(game: HouseholdGame, memory: Knowledge) -> Command:
    """The next step to the goal. Where the game is won or can't be won any more, it is `look`."""
    state = memory.state
    if is_won(game, state):
        return Command("look")
    expert = _Expert(game, state, memory.unseen)
    if state.held == NOTHING:
        move = expert.fetch()
    elif state.held not in game.wanted:
        move = expert.put_away()
    elif game.goal.task_type == LOOK:
        move = expert.light()
    elif game.treatment and not state.marks[state.held] & game.treatment.gives:
        move = expert.treat()
    else:
        move = expert.deliver()
    return move or Command("look")


class _Expert:
    """Each method gives the next move towards one end, or None if that is out of reach."""

    def __init__(self, game: HouseholdGame, state: WorldState, unseen: frozenset[int]) -> None:
        self._game = game
        self._state = state
        self._unseen = unseen

    def fetch(self) -> Command | None:
        game = self._game
        state = self._state
        wanted = game.wanted & game.pickupable
        if game.goal.task_type == PLACE_TWO:  # leave one that is already in place where it is
            placed = (wanted.intersection(state.contents[r]) for r in self._targets())
            wanted -= max(placed, key=len, default=frozenset())
        return self._do(self._wherever("take", wanted)) or self._search(game.goal.object_type)

    def put_away(self) -> Command | None:
        game = self._game
        held = self._state.held
        places = (r for r, types in enumerate(game.accepts) if game.object_types[held] in types)
        return self._do(Command("put", r, held) for r in places)

    def light(self) -> Command | None:
        uses = self._wherever("use", self._game.lamps)
        lit = [use for use in uses if self._state.marks[use.item] & Mark.TOGGLED]
        at_hand = [use for use in uses if self._is_here(use.receptacle)]
        return self._do(at_hand or lit or uses) or self._search(self._game.goal.target_type)

    def treat(self) -> Command | None:
        game = self._game
        appliances = (r for r, kind in enumerate(game.treatment_at) if kind == game.treatment)
        return self._do(Command("treat", r, self._state.held) for r in appliances)

    def deliver(self) -> Command | None:
        game = self._game
        state = self._state
        targets = self._targets()
        if game.goal.task_type == PLACE_TWO:
            others = game.wanted - {state.held}
            targets = [r for r in targets if others.intersection(state.contents[r])] or targets
        return self._do(Command("put", r, state.held) for r in targets)

    def _targets(self) -> list[int]:
        game = self._game
        return [r for r in game.targets if game.goal.object_type in game.accepts[r]]

    def _wherever(self, verb: str, items: frozenset[int]) -> list[Command]:
        places = enumerate(self._state.contents)
        return [Command(verb, r, item) for r, there in places for item in there if item in items]

    def _search(self, object_type: str) -> Command | None:
        """Look where such a thing belongs first, and on the one table before in twenty drawers."""
        game = self._game
        types = self._game.receptacle_types

        def rank(r: int) -> tuple[object, ...]:
            unlikely = object_type not in game.accepts[r]
            return unlikely, not self._is_here(r), types.count(types[r]), types[r], -r

        if not self._unseen:
            return None
        return self._towards(Command("examine", min(self._unseen, key=rank)))

    def _do(self, moves: Iterable[Command]) -> Command | None:
        """The first step of whichever move takes the fewest."""

        def cost(move: Command) -> tuple[int, int]:
            r = move.receptacle
            known_shut = r not in self._unseen and self._is_blocked(move)
            return 2 * (not self._is_here(r)) + known_shut, -r  # a tie goes to the lowest number

        best = min(moves, key=cost, default=None)
        return best and self._towards(best)

    def _towards(self, move: Command) -> Command:
        if not self._is_here(move.receptacle):
            return Command("go", move.receptacle)
        return Command("open", move.receptacle) if self._is_blocked(move) else move

    def _is_here(self, r: int) -> bool:
        return self._game.location_of[r] == self._state.location

    def _is_blocked(self, move: Command) -> bool:
        reaches_in = move.verb in ("take", "put", "examine")
        return reaches_in and is_shut(self._game, self._state, move.receptacle)
