"""What the puzzles share: four moves, two views, an image, and splits with no level in common."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from functools import lru_cache
from typing import Any, Literal, Protocol, Self

import numpy as np

from envhub.actions import ActionSchema
from envhub.contract import Split
from envhub.envs.puzzles.drawing import Tile, draw
from envhub.envs.puzzles.grid import MOVES, Cell
from envhub.envs.simulated import SimulatedEnv
from envhub.registry.task_ids import NumberedTasks

ObservationMode = Literal["map", "local"]
RenderMode = Literal["rgb_array", "ansi"]

_TASKS = {"train": 100_000, "val": 1_000, "test": 1_000}


class Position(Hashable, Protocol):
    """A level, and how far it has been played. It is immutable."""

    @property
    def size(self) -> int: ...
    @property
    def score(self) -> float: ...
    @property
    def ended(self) -> bool: ...

    def tile(self, cell: Cell) -> Tile: ...

    def local_view(self) -> str: ...

    def after(self, move: str, rng: np.random.Generator) -> Self: ...

    def best_move(self) -> str | None: ...

    def split_key(self) -> str:
        """The text that identifies the level. Its hash assigns the level to a split."""


class PuzzleEnv(SimulatedEnv, ABC):
    """A puzzle on a grid. A step's reward is the change in score, so rewards add up to it."""

    metadata = {"render_modes": ["rgb_array", "ansi"], "render_fps": 4}  # noqa: RUF012
    tools = (
        ActionSchema("move", "<direction>", "Go one cell.", {"direction": " or ".join(MOVES)}),
    )
    _shared = frozenset({"_position"})
    _instruction: str

    def __init__(
        self,
        split: Split,
        settings: str,
        observation_mode: ObservationMode,
        render_mode: RenderMode | None,
    ) -> None:
        super().__init__(split)
        self.tasks = NumberedTasks(_TASKS, split)
        self.render_mode = render_mode
        self._local = observation_mode == "local"
        self.source = f"generated ({settings}){', local view' if self._local else ''}"

    @abstractmethod
    def _start(self, task: str) -> Position:
        """The task's level, which can be solved."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        self._task = self.choose_task(options)
        self._position = self._start(self._task)
        return self._observe(valid=True)

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        self._require_ready_for(action)
        before = self._position
        move = action.strip().lower()
        valid = move in MOVES and not before.ended
        if valid:
            self._position = before.after(move, self.np_random)
        observation, info = self._observe(valid)
        return observation, self._position.score - before.score, self._position.ended, False, info

    def expert_action(self) -> str:
        """The next move of a solution, or `up` if the level can't be solved any more."""
        self._require_reset()
        return self._position.best_move() or "up"

    def expert_is_stuck(self) -> bool:
        self._require_reset()
        return self._position.best_move() is None

    def render(self) -> Any:
        """The whole level, whatever the observation shows."""
        self._require_reset()
        if self.render_mode == "rgb_array":
            return draw(_tiles(self._position))
        return _map(self._position) if self.render_mode else None

    def _observe(self, valid: bool) -> tuple[str, dict[str, Any]]:
        position = self._position
        whole_map = _map(position)
        observation = position.local_view() if self._local else whole_map
        return observation, {
            "task": self._task,
            "source": self.source,
            "instruction": self._instruction,
            "actions": () if position.ended else tuple(MOVES),
            "valid": valid,
            "score": position.score,
            "success": position.score == 1,
            "anchor": whole_map,
        }


def _tiles(position: Position) -> list[list[Tile]]:
    span = range(position.size)
    return [[position.tile((row, column)) for column in span] for row in span]


@lru_cache(1024)  # the episodes of a group go through the same positions
def _map(position: Position) -> str:
    return "\n".join(" ".join([tile.letter for tile in row]) for row in _tiles(position))
