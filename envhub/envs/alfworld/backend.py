"""What the environment needs of an engine, and the native engine in that shape."""

import hashlib
import marshal
from typing import NamedTuple, Protocol, Self

from envhub.envs.alfworld.files.official import GameFiles
from envhub.envs.alfworld.generated.generator import Households
from envhub.envs.alfworld.world import replies
from envhub.envs.alfworld.world.engine import admissible, apply, is_won
from envhub.envs.alfworld.world.expert import Knowledge, next_move
from envhub.envs.alfworld.world.game import HouseholdGame, WorldState
from envhub.envs.alfworld.world.progress import progress


class GameView(NamedTuple):
    """What follows from a state.

    Attributes:
        digest: Equal for equal states of one game.
    """

    actions: tuple[str, ...]
    won: bool
    digest: str


class Backend(Protocol):
    """Plays one game at a time."""

    situation: GameView

    def start(self, task: str) -> str:
        """Begin a game, and return its first observation."""

    def step(self, command: str) -> tuple[str, float]:
        """Carry out an admissible command, and return the reply and the reward."""

    def expert_action(self) -> str: ...

    def close(self) -> None: ...


class NativeBackend:
    """The engine in plain Python.

    Args:
        searching: The expert knows only what the replies of this episode have shown.
        dense: The reward is each step's progress, in place of 1 for a win.
    """

    _game: HouseholdGame
    situation: GameView

    def __init__(self, games: GameFiles | Households, searching: bool, dense: bool) -> None:
        self._games = games
        self._searching = searching
        self._dense = dense

    def start(self, task: str) -> str:
        self._game = self._games.game(task)
        self._memory = Knowledge.at_start(self._game) if self._searching or self._dense else None
        self._enter(self._game.start)
        return replies.introduction(self._game)

    def step(self, command: str) -> tuple[str, float]:
        game = self._game
        move = self._moves[command]
        before = self._state
        seen = self._memory
        state = apply(game, before, move)
        if state is not before:
            self._enter(state)
        reward = float(self.situation.won)
        if seen:
            self._memory = seen.after(game, move, state)
            if self._dense:
                reward = progress(game, (before, state), (seen, self._memory))
        return replies.reply(game, state, move), reward

    def expert_action(self) -> str:
        known = self._memory if self._searching else None
        best = next_move(self._game, known or Knowledge(self._state))
        return next(text for text, move in self._moves.items() if move == best)

    def close(self) -> None:
        """There is nothing to release."""

    def __deepcopy__(self, memo: object) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))  # values are replaced, never changed
        return twin

    def _enter(self, state: WorldState) -> None:
        self._state = state
        self._moves = admissible(self._game, state)
        # Version 2 has no back-references, so equal states give equal bytes. `taken` is history.
        digest = hashlib.blake2b(marshal.dumps(state[:-1], 2), digest_size=8).hexdigest()
        self.situation = GameView(tuple(sorted(self._moves)), is_won(self._game, state), digest)
