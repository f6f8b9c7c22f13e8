"""Solving Sokoban: A* over pushes, where only the region that the player can reach matters."""

import heapq
import itertools
import math
from collections import deque
from functools import cache, lru_cache

from envhub.envs.puzzles.grid import MOVES, Cell, distances, moved

Cells = frozenset[Cell]
Push = tuple[Cell, str]
"""A box, and the way it goes."""


def next_move(floor: Cells, targets: Cells, boxes: Cells, player: Cell) -> str | None:
    """The next move of a solution with the fewest pushes, or None if there is none."""
    free = floor - boxes
    push = _first_push(floor, targets, boxes, min(distances(player, free)))
    if push is None:
        return None
    box, way = push
    steps = distances(moved(box, way, -1), free)
    nearer = (move for move in MOVES if steps.get(moved(player, move)) == steps[player] - 1)
    return next(nearer, way)


@lru_cache(maxsize=1024)
def _first_push(floor: Cells, targets: Cells, start: Cells, player: Cell) -> Push | None:
    tables = [_pushes_to(floor, target) for target in targets]

    @cache
    def bound(boxes: Cells) -> float:
        """The pushes needed if no box were in another's way. Infinite for a sure dead end."""
        if any(_is_wedged(box, floor, boxes) for box in boxes - targets):
            return math.inf
        return min(
            sum(table.get(box, math.inf) for table, box in zip(tables, order, strict=True))
            for order in itertools.permutations(boxes)
        )

    tiebreak = itertools.count()
    seen = set[tuple[Cells, Cell]]()
    # (estimated total, minus the pushes so far, tiebreak, boxes, player, first push)
    queue: list[tuple[float, int, int, Cells, Cell, Push | None]]
    queue = [(bound(start), 0, 0, start, player, None)]
    while queue and queue[0][0] < math.inf:
        _, behind, _, boxes, player, first = heapq.heappop(queue)
        if boxes == targets:
            return first
        if (boxes, player) in seen:
            continue
        free = floor - boxes
        region = distances(player, free)
        seen.update((boxes, cell) for cell in region)
        for box, way in itertools.product(sorted(boxes), MOVES):
            ahead = moved(box, way)
            if ahead in free and moved(box, way, -1) in region:
                pushed = boxes - {box} | {ahead}
                rank = (1 - behind + bound(pushed), behind - 1, next(tiebreak))
                heapq.heappush(queue, (*rank, pushed, box, first or (box, way)))
    return None


def _is_wedged(box: Cell, floor: Cells, boxes: Cells) -> bool:
    """Whether a box can move along neither axis, whatever the other boxes do."""

    def blocks(cell: Cell) -> bool:
        return cell not in floor or (cell in boxes and _is_wedged(cell, floor - {box}, boxes))

    axes = (("up", "down"), ("left", "right"))
    return all(any(blocks(moved(box, way)) for way in axis) for axis in axes)


def _pushes_to(floor: Cells, target: Cell) -> dict[Cell, int]:
    """The pushes that take a lone box to `target`, from each cell where that is possible."""
    needed = {target: 0}
    queue = deque([target])
    while queue:
        cell = queue.popleft()
        for way in MOVES:
            before = moved(cell, way)
            if before not in needed and before in floor and moved(cell, way, 2) in floor:
                needed[before] = needed[cell] + 1
                queue.append(before)
    return needed
