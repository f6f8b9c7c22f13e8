"""The FrozenLake environment, `envhub/FrozenLake-v0`."""

import random
from functools import lru_cache, partial
from typing import Annotated, NamedTuple, Self

import numpy as np
from annotated_types import Interval

from envhub.contract import Split
from envhub.envs.generated_tasks import draw_in_split
from envhub.envs.puzzles.drawing import PLAYER_COLOR, Tile
from envhub.envs.puzzles.env import ObservationMode, PuzzleEnv, RenderMode
from envhub.envs.puzzles.grid import MOVES, Cell, direction, distances, moved, square
from envhub.validation import UnitFloat, validated

_ICE = Tile("_", "ice", (222, 240, 250))
_HOLE = Tile("O", "hole", (20, 45, 70))
_GOAL = Tile("G", "goal", (110, 200, 120))
_EDGE = Tile("#", "edge", (0, 0, 0))
_WITH_PLAYER = {
    tile: tile._replace(letter=letter, disc=PLAYER_COLOR)
    for tile, letter in ((_ICE, "P"), (_HOLE, "X"), (_GOAL, "*"))
}
_SIDEWAYS = {"up": (2, 3), "down": (2, 3), "left": (0, 1), "right": (0, 1)}  # among MOVES
_DISCOUNT = 0.99


class Lake(NamedTuple):
    """A lake with the player on it: a `Position`."""

    size: int
    slip: float
    holes: frozenset[Cell]
    goal: Cell
    player: Cell

    @property
    def score(self) -> float:
        return float(self.player == self.goal)

    @property
    def ended(self) -> bool:
        return self.player == self.goal or self.player in self.holes

    def tile(self, cell: Cell) -> Tile:
        if not (0 <= cell[0] < self.size and 0 <= cell[1] < self.size):
            return _EDGE
        tile = _GOAL if cell == self.goal else _HOLE if cell in self.holes else _ICE
        return _WITH_PLAYER[tile] if cell == self.player else tile

    def local_view(self) -> str:
        if self.ended:
            return "You are at the goal." if self.score else "You fell into a hole."
        around = [f"{move}: {self.tile(moved(self.player, move)).word}" for move in MOVES]
        return "\n".join([*around, f"The goal is {direction(self.player, self.goal)}."])

    def after(self, move: str, rng: np.random.Generator) -> Self:
        if self.slip and rng.random() < self.slip:
            move = list(MOVES)[_SIDEWAYS[move][rng.integers(2)]]
        return self._replace(player=self.neighbor(self.player, move))

    def neighbor(self, cell: Cell, move: str) -> Cell:
        other = moved(cell, move)
        return cell if self.tile(other) is _EDGE else other

    def best_move(self) -> str:
        return _policy(self._replace(player=self.goal))[self.player]

    def split_key(self) -> str:
        # Without holes, the goal alone would leave too few layouts for three splits.
        return repr((sorted(self.holes) or self.player, self.goal))


class FrozenLakeEnv(PuzzleEnv):
    """Cross a frozen lake to the goal without stepping into a hole.

    Args:
        split: `train`, `val`, `test` or `all`.
        size: The lake's side, from 3 to 32.
        holes: The chance that a cell is a hole, at most 0.5.
        slip: The chance that a move goes sideways. 2/3 is Gymnasium's slippery lake.
        observation_mode: The whole `map`, or a `local` view for tiny models.
        render_mode: `rgb_array` or `ansi`.
    """

    simulated = True
    _instruction = "Reach the goal without falling into a hole."

    @validated
    def __init__(
        self,
        *,
        split: Split = "train",
        size: Annotated[int, Interval(ge=3, le=32)] = 4,
        holes: Annotated[float, Interval(ge=0, le=0.5)] = 0.2,
        slip: UnitFloat = 0.0,
        observation_mode: ObservationMode = "map",
        render_mode: RenderMode | None = None,
    ) -> None:
        settings = f"size={size}, holes={holes:g}, slip={slip:.3g}"
        super().__init__(split, settings, observation_mode, render_mode)
        self._settings = (int(size), holes, slip)
        self.guide = "You are on a frozen lake. Move with up, down, left or right."
        if slip:
            self.guide += " You may slip sideways."
        if not self._local:
            self.guide += " On the map, P is you, G the goal, O a hole and _ safe ice."

    def _start(self, task: str) -> Lake:
        return draw_in_split(task, partial(_draw_lake, *self._settings), Lake.split_key)


def _draw_lake(size: int, hole_chance: float, slip: float, rng: random.Random) -> Lake | None:
    cells = square(0, size)
    goal = rng.choice(cells)
    holes = frozenset(cell for cell in cells if cell != goal and rng.random() < hole_chance)
    starts = [cell for cell, steps in distances(goal, {*cells} - holes).items() if steps > 1]
    return Lake(size, slip, holes, goal, rng.choice(starts)) if starts else None


@lru_cache(maxsize=256)
def _policy(lake: Lake) -> dict[Cell, str]:
    """The best move from each cell, by value iteration. Without slipping, it is a shortest path."""
    cells = {cell: n for n, cell in enumerate(square(0, lake.size))}
    reached = np.array([[cells[lake.neighbor(cell, move)] for cell in cells] for move in MOVES])
    playing = np.array([cell != lake.goal and cell not in lake.holes for cell in cells])
    values = np.array([float(cell == lake.goal) for cell in cells])
    while True:
        ahead = values[reached]  # (move, cell)
        q_values = (1 - lake.slip) * ahead + lake.slip * ahead[[*_SIDEWAYS.values()], :].mean(1)
        earlier = values
        values = np.where(playing, _DISCOUNT * q_values.max(0), values)
        if np.allclose(values, earlier, rtol=1e-6, atol=0):
            return {cell: list(MOVES)[q_values[:, n].argmax()] for cell, n in cells.items()}
