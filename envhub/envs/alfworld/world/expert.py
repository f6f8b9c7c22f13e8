"""The expert, a scripted player. It keeps no plan: each command follows from the state alone.

The searching expert is given a `Knowledge` that holds only what the replies have shown.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from envhub.envs.alfworld.world.engine import apply, is_shut, is_won, replaced
from envhub.envs.alfworld.world.game import NOTHING, Command, HouseholdGame, WorldState
from envhub.envs.alfworld.world.goals import LOOK, PLACE_TWO, ObjectFlag


class Knowledge(NamedTuple):
    """The state as far as the player has seen it, and the receptacles that it has not seen into."""

    state: WorldState
    unseen: frozenset[int] = frozenset()

    @classmethod
    def at_start(cls, game: HouseholdGame) -> Self:
        blank = game.start._replace(
            contents=((),) * len(game.receptacles), flags=(0,) * len(game.objects)
        )
        return cls(blank, frozenset(range(len(game.receptacles))))

    def after(self, game: HouseholdGame, command: Command, truth: WorldState) -> "Knowledge":
        """What the player knows after `command`, which has led to the state `truth`."""
        state = apply(game, self.state, command)
        r = command.receptacle
        if command.verb not in ("go", "open", "examine") or is_shut(game, truth, r):
            return Knowledge(state, self.unseen)
        contents = replaced(state.contents, r, truth.contents[r])
        return Knowledge(state._replace(contents=contents), self.unseen - {r})


def next_command(game: HouseholdGame, knowledge: Knowledge) -> Command:
    """The next step to the goal. It is `look` if the game is won, or can't be won any more."""
    state, unseen = knowledge
    if is_won(game, state):
        return Command("look")
    expert = _Expert(game, state, unseen)
    if state.held == NOTHING:
        command = expert.fetch()
    elif state.held not in game.wanted:
        command = expert.put_away()
    elif game.goal.task_type == LOOK:
        command = expert.light()
    elif game.appliance and not state.flags[state.held] & game.appliance.gives:
        command = expert.treat()
    else:
        command = expert.deliver()
    return command or Command("look")


def expert_text(game: HouseholdGame, knowledge: Knowledge, admissible: dict[str, Command]) -> str:
    """The text of `next_command`, among the `admissible` commands."""
    best = next_command(game, knowledge)
    return next((text for text, command in admissible.items() if command == best), "look")


@dataclass
class _Expert:
    """Each method gives the next command towards one end, or None if that is out of reach."""

    game: HouseholdGame
    state: WorldState
    unseen: frozenset[int]

    def fetch(self) -> Command | None:
        goal = self.game.goal
        wanted = self.game.wanted & self.game.pickupable
        if goal.task_type == PLACE_TWO:  # leave one that is already in place where it is
            placed = (wanted.intersection(self.state.contents[r]) for r in self._targets())
            wanted -= max(placed, key=len, default=frozenset())
        return self._cheapest(self._commands_on("take", wanted)) or self._search(goal.object_type)

    def put_away(self) -> Command | None:
        held = self.state.held
        held_type = self.game.object_types[held]
        places = (r for r, types in enumerate(self.game.accepts) if held_type in types)
        return self._cheapest(Command("put", r, held) for r in places)

    def light(self) -> Command | None:
        uses = self._commands_on("use", self.game.lamps)
        lit = [use for use in uses if self.state.flags[use.item] & ObjectFlag.TOGGLED]
        at_hand = [use for use in uses if self._is_here(use.receptacle)]
        return self._cheapest(at_hand or lit or uses) or self._search(self.game.goal.target_type)

    def treat(self) -> Command | None:
        places = (r for r, at in enumerate(self.game.appliance_at) if at == self.game.appliance)
        return self._cheapest(Command("treat", r, self.state.held) for r in places)

    def deliver(self) -> Command | None:
        state = self.state
        targets = self._targets()
        if self.game.goal.task_type == PLACE_TWO:
            others = self.game.wanted - {state.held}
            targets = [r for r in targets if others.intersection(state.contents[r])] or targets
        return self._cheapest(Command("put", r, state.held) for r in targets)

    def _targets(self) -> list[int]:
        return [r for r in self.game.targets if self.game.goal.object_type in self.game.accepts[r]]

    def _commands_on(self, verb: str, items: frozenset[int]) -> list[Command]:
        places = enumerate(self.state.contents)
        return [Command(verb, r, item) for r, there in places for item in there if item in items]

    def _search(self, object_type: str) -> Command | None:
        """Look first where such an object belongs, and on one table before in twenty drawers."""
        types = self.game.receptacle_types

        def rank(r: int) -> tuple[object, ...]:
            unlikely = object_type not in self.game.accepts[r]
            return unlikely, not self._is_here(r), types.count(types[r]), types[r], -r

        if not self.unseen:
            return None
        return self._towards(Command("examine", min(self.unseen, key=rank)))

    def _cheapest(self, commands: Iterable[Command]) -> Command | None:
        """The first step of whichever command takes the fewest."""

        def cost(command: Command) -> tuple[bool, bool, int]:
            r = command.receptacle
            known_shut = r not in self.unseen and self._is_blocked(command)
            return not self._is_here(r), known_shut, -r  # a tie goes to the lowest display number

        best = min(commands, key=cost, default=None)
        return self._towards(best) if best else None

    def _towards(self, command: Command) -> Command:
        if not self._is_here(command.receptacle):
            return Command("go", command.receptacle)
        return Command("open", command.receptacle) if self._is_blocked(command) else command

    def _is_here(self, r: int) -> bool:
        return self.game.location_of[r] == self.state.location

    def _is_blocked(self, command: Command) -> bool:
        reaches_in = command.verb in ("take", "put", "examine")
        return reaches_in and is_shut(self.game, self.state, command.receptacle)
