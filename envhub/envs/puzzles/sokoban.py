"""The Sokoban environment, `envhub/Sokoban-v0`."""

import random
from functools import lru_cache, partial
from typing import Annotated, NamedTuple, Self

import numpy as np
from annotated_types import Interval

from envhub.contract import Split
from envhub.envs.generated_tasks import draw_in_split
from envhub.envs.puzzles import sokoban_solver
from envhub.envs.puzzles.drawing import PLAYER_COLOR, Tile
from envhub.envs.puzzles.env import ObservationMode, PuzzleEnv, RenderMode
from envhub.envs.puzzles.grid import MOVES, Cell, direction, distances, moved, square, steps_between
from envhub.validation import check, validated

_GROUND = (235, 228, 210)
_MARKED = (240, 150, 140)
_WOOD = (150, 100, 45)
_WALL = Tile("#", "wall", (80, 80, 90))
_TILES = {  # by what stands on the floor, and whether it is a target
    ("", False): Tile("_", "floor", _GROUND),
    ("", True): Tile("O", "target", _MARKED),
    ("box", False): Tile("X", "box", _GROUND, square=_WOOD),
    ("box", True): Tile("*", "placed box", _MARKED, square=_WOOD),
    ("player", False): Tile("P", "floor", _GROUND, disc=PLAYER_COLOR),
    ("player", True): Tile("S", "target", _MARKED, disc=PLAYER_COLOR),
}
_WALL_CHANCE = 0.2
_PULLS_PER_BOX = (1, 6)


class SokobanRoom(NamedTuple):
    """A room with its boxes and the player: a `Position`."""

    size: int
    floor: frozenset[Cell]
    targets: frozenset[Cell]
    boxes: frozenset[Cell]
    player: Cell

    @property
    def score(self) -> float:
        return len(self.boxes & self.targets) / len(self.boxes)

    @property
    def ended(self) -> bool:
        return self.boxes == self.targets

    def tile(self, cell: Cell) -> Tile:
        standing = "player" if cell == self.player else "box" if cell in self.boxes else ""
        return _TILES[standing, cell in self.targets] if cell in self.floor else _WALL

    def local_view(self) -> str:
        if self.ended:
            return "Every box is on a target."
        lines = []
        for move in MOVES:
            cells = [moved(self.player, move)]
            if cells[0] in self.boxes:
                cells.append(moved(self.player, move, 2))
            lines.append(f"{move}: {', then '.join(self.tile(cell).word for cell in cells)}")
        box = min(sorted(self.boxes - self.targets), key=partial(steps_between, self.player))
        target = min(sorted(self.targets - self.boxes), key=partial(steps_between, box))
        lines.append(f"The box is {direction(self.player, box)}.")
        return "\n".join([*lines, f"From the box, the target is {direction(box, target)}."])

    def after(self, move: str, rng: np.random.Generator) -> Self:
        cell = moved(self.player, move)
        beyond = moved(self.player, move, 2)
        if cell not in self.boxes:
            return self._replace(player=cell) if cell in self.floor else self
        if beyond in self.floor and beyond not in self.boxes:
            return self._replace(player=cell, boxes=self.boxes - {cell} | {beyond})
        return self

    def best_move(self) -> str | None:
        return sokoban_solver.next_move(self.floor, self.targets, self.boxes, self.player)

    def split_key(self) -> str:
        return repr((sorted(self.floor), sorted(self.targets), sorted(self.boxes)))


class SokobanEnv(PuzzleEnv):
    """Push every box onto a target. The score is the share of the boxes that are on one.

    Args:
        split: `train`, `val`, `test` or `all`.
        size: The room's side with its outer walls, from 5 to 10.
        boxes: How many boxes there are: at most 4, and at most `size` - 4.
        observation_mode: The whole `map`, or a `local` view for tiny models.
        render_mode: `rgb_array` or `ansi`.
    """

    simulated = True
    _instruction = "Push every box onto a target."

    @validated
    def __init__(
        self,
        *,
        split: Split = "train",
        size: Annotated[int, Interval(ge=5, le=10)] = 6,
        boxes: int = 1,
        observation_mode: ObservationMode = "map",
        render_mode: RenderMode | None = None,
    ) -> None:
        most_boxes = int(min(size - 4, 4))
        check(f"with size={size}, boxes", boxes, Annotated[int, Interval(ge=1, le=most_boxes)])
        super().__init__(split, f"size={size}, boxes={boxes}", observation_mode, render_mode)
        self._settings = (int(size), int(boxes))
        self.guide = (
            "You are in a warehouse. Move with up, down, left or right. Walking into a box pushes "
            "it, if the cell behind it is free. You can't pull."
        )
        if not self._local:
            self.guide += (
                " On the map, P is you, X a box, O a target, # a wall, _ floor, * a box on a "
                "target and S you on a target."
            )

    def _start(self, task: str) -> SokobanRoom:
        return _generate(*self._settings, task)


@lru_cache(maxsize=256)
def _generate(size: int, boxes: int, task: str) -> SokobanRoom:
    return draw_in_split(task, partial(_draw_room, size, boxes), SokobanRoom.split_key)


def _draw_room(size: int, count: int, rng: random.Random) -> SokobanRoom | None:
    """A solvable room, made by pulling boxes off their targets. None if the attempt fails."""
    inside = square(1, size - 1)
    clear = {cell for cell in inside if rng.random() >= _WALL_CHANCE}
    floor = frozenset(distances(rng.choice(inside), clear))
    if len(floor) < count + 2:
        return None
    player, *boxes = rng.sample(sorted(floor), count + 1)
    targets = frozenset(boxes)
    pulls = sum(rng.randint(*_PULLS_PER_BOX) for _ in boxes)
    for _ in range(pulls + count):
        region = distances(player, floor.difference(boxes))
        choices = [
            (index, way)
            for index, box in enumerate(boxes)
            for way in MOVES
            if moved(box, way) in region and moved(box, way, 2) in region
        ]
        unmoved = [(index, way) for index, way in choices if boxes[index] in targets]
        if not choices or (pulls <= 0 and not unmoved):
            break
        index, way = rng.choice(unmoved or choices)
        player = moved(boxes[index], way, 2)
        boxes[index] = moved(boxes[index], way)
        pulls -= 1
    if not targets.isdisjoint(boxes):
        return None
    player = rng.choice([*distances(player, floor.difference(boxes))])
    return SokobanRoom(size, floor, targets, frozenset(boxes), player)
