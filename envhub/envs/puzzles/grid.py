"""Cells, moves and paths."""

from collections import deque
from collections.abc import Container

Cell = tuple[int, int]
"""A row and a column, from the top left."""

MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}


def square(start: int, stop: int) -> list[Cell]:
    """The cells whose row and column are both in this range, row by row."""
    return [(row, column) for row in range(start, stop) for column in range(start, stop)]


def moved(cell: Cell, move: str, steps: int = 1) -> Cell:
    rows, columns = MOVES[move]
    return cell[0] + steps * rows, cell[1] + steps * columns


def distances(start: Cell, free: Container[Cell]) -> dict[Cell, int]:
    """The steps from `start` to each cell that it can reach over `free` ones, nearest first."""
    found = {start: 0}
    queue = deque([start])
    while queue:
        row, column = cell = queue.popleft()
        for rows, columns in MOVES.values():
            if (other := (row + rows, column + columns)) in free and other not in found:
                found[other] = found[cell] + 1
                queue.append(other)
    return found


def steps_between(first: Cell, second: Cell) -> int:
    """The Manhattan distance."""
    return abs(first[0] - second[0]) + abs(first[1] - second[1])


def direction(origin: Cell, cell: Cell) -> str:
    """Which way `cell` lies, such as "down and left"."""
    apart = steps_between(origin, cell)
    nearer = [move for move in MOVES if steps_between(moved(origin, move), cell) < apart]
    return " and ".join(nearer) or "here"
