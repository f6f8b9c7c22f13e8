"""The interface between the environment and an engine, and the native engine behind it."""

import copy
import hashlib
import marshal
from typing import NamedTuple, Protocol, Self

from envhub.envs.alfworld.files.official import GameFiles
from envhub.envs.alfworld.generated.generator import GeneratedGames
from envhub.envs.alfworld.world import replies
from envhub.envs.alfworld.world.engine import admissible, apply, is_won
from envhub.envs.alfworld.world.expert import Knowledge, expert_text
from envhub.envs.alfworld.world.game import HouseholdGame, WorldState
from envhub.envs.alfworld.world.progress import progress


class GameView(NamedTuple):
    """What the environment reports of a state. Equal states of one game have the same `digest`."""

    actions: tuple[str, ...]
    won: bool
    digest: str


class GameBackend(Protocol):
    """Plays one game at a time."""

    view: GameView

    def start(self, task: str) -> str:
        """Begin a game, and return its first observation."""

    def step(self, action: str) -> tuple[str, float]:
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
    view: GameView

    def __init__(self, games: GameFiles | GeneratedGames, searching: bool, dense: bool) -> None:
        self._games = games
        self._searching = searching
        self._dense = dense

    def start(self, task: str) -> str:
        self._game = self._games.game(task)
        self._knowledge = Knowledge.at_start(self._game) if self._searching or self._dense else None
        self._enter(self._game.start)
        return replies.introduction(self._game)

    def step(self, action: str) -> tuple[str, float]:
        game = self._game
        command = self._commands[action]
        before = self._state
        knew = self._knowledge
        state = apply(game, before, command)
        if state is not before:
            self._enter(state)
        reward = float(self.view.won)
        if knew:
            self._knowledge = knew.after(game, command, state)
            if self._dense:
                reward = progress(game, (before, state), (knew, self._knowledge))
        return replies.reply(game, state, command), reward

    def expert_action(self) -> str:
        known = self._knowledge if self._searching else None
        return expert_text(self._game, known or Knowledge(self._state), self._commands)

    def close(self) -> None:
        """There is nothing to release."""

    def __deepcopy__(self, memo: object) -> Self:
        return copy.copy(self)  # values are replaced, never changed

    def _enter(self, state: WorldState) -> None:
        self._state = state
        self._commands = admissible(self._game, state)
        # Version 2 has no back-references, so equal states give equal bytes. `taken` is history.
        digest = hashlib.blake2b(marshal.dumps(state[:-1], 2), digest_size=8).hexdigest()
        self.view = GameView(tuple(sorted(self._commands)), is_won(self._game, state), digest)
