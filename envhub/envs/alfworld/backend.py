"""What the environment needs of an engine, and the native engine in that shape."""

import hashlib
import marshal
from typing import NamedTuple, Protocol, Self

from envhub.envs.alfworld import replies
from envhub.envs.alfworld.engine import admissible, apply, is_won
from envhub.envs.alfworld.expert import Memory, next_move
from envhub.envs.alfworld.game import Game, State
from envhub.envs.alfworld.generator import Households
from envhub.envs.alfworld.official import GameFiles


class Situation(NamedTuple):
    """What follows from a state.

    Attributes:
        digest: Equal for equal states of one game.
    """

    actions: tuple[str, ...]
    won: bool
    digest: str


class Backend(Protocol):
    """Plays one game at a time."""

    situation: Situation

    def start(self, task: str) -> str:
        """Begin a game, and return its first observation."""

    def step(self, command: str) -> str:
        """Carry out an admissible command, and return the reply."""

    def expert_action(self) -> str: ...

    def close(self) -> None: ...


class NativeBackend:
    """With `searching`, the expert knows only what the replies of this episode have shown."""

    _game: Game
    situation: Situation

    def __init__(self, games: GameFiles | Households, searching: bool) -> None:
        self._games, self._searching = games, searching

    def start(self, task: str) -> str:
        self._game = self._games.game(task)
        self._memory = Memory.at_start(self._game) if self._searching else None
        self._enter(self._game.start)
        return replies.introduction(self._game)

    def step(self, command: str) -> str:
        game, move = self._game, self._moves[command]
        state = apply(game, self._state, move)
        if state is not self._state:
            self._enter(state)
        if self._memory:
            self._memory = self._memory.after(game, move, state)
        return replies.reply(game, state, move)

    def expert_action(self) -> str:
        best = next_move(self._game, self._memory or Memory(self._state))
        return next(text for text, move in self._moves.items() if move == best)

    def close(self) -> None:
        """There is nothing to release."""

    def __deepcopy__(self, memo: object) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))  # values are replaced, never changed
        return twin

    def _enter(self, state: State) -> None:
        self._state, self._moves = state, admissible(self._game, state)
        # Version 2 has no back-references, so equal states give equal bytes. `taken` is history.
        digest = hashlib.blake2b(marshal.dumps(state[:-1], 2), digest_size=8).hexdigest()
        self.situation = Situation(tuple(sorted(self._moves)), is_won(self._game, state), digest)
