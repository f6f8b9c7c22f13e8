"""Tic-tac-toe and Connect Four: PettingZoo's own games, as text.

Their observations are `planes`, indexed by row, column, and 0 for the agent's own marks or 1 for
the other's. The experts search on bitboards: an integer for each player, with a bit for each mark.
"""

import random
from functools import cache
from typing import Any

import numpy as np

from envhub.contract import Split
from envhub.envs.games.discrete import DiscreteAsText
from envhub.extras import require_extra

_LINES = (0o7, 0o70, 0o700, 0o111, 0o222, 0o444, 0o421, 0o124)
_COLUMNS = 7
_ROWS = 6
_DEPTH = 4
_COLUMN_BITS = _ROWS + 1  # the spare bit keeps lines from running into the next column
_CENTER_FIRST = (3, 2, 4, 1, 5, 0, 6)


class TicTacToe(DiscreteAsText):
    """Tic-tac-toe. `player_1` is X, and starts. The expert never loses."""

    simulated = True

    def __init__(
        self,
        *,
        split: Split = "train",
        illegal_cost: float = 0.1,
        opening: int = 0,
        render_mode: None = None,
    ) -> None:
        require_extra("games", "envhub/TicTacToe-v0")
        from pettingzoo.classic.tictactoe.tictactoe import raw_env

        super().__init__(
            raw_env(),
            _show_squares,
            "123456789",
            guide="Play tic-tac-toe: three of your marks in a line win. Name a free square.",
            expert=_best_square,
            split=split,
            illegal_cost=illegal_cost,
            opening=opening,
            render_mode=render_mode,
        )


class ConnectFour(DiscreteAsText):
    """Connect Four. `player_0` is X, and starts. The expert looks four moves ahead."""

    simulated = True

    def __init__(
        self,
        *,
        split: Split = "train",
        illegal_cost: float = 0.1,
        opening: int = 0,
        render_mode: None = None,
    ) -> None:
        require_extra("games", "envhub/ConnectFour-v0")
        from pettingzoo.classic.connect_four.connect_four import raw_env

        super().__init__(
            raw_env(),
            _show_columns,
            "1234567",
            guide="Play Connect Four: four of your marks in a line win. Name a column.",
            expert=_best_column,
            split=split,
            illegal_cost=illegal_cost,
            opening=opening,
            render_mode=render_mode,
        )


def _show(planes: Any, is_first: bool, free: str) -> str:
    """A board as text. `free` has the character that each cell shows while it is empty."""
    own, other = "XO" if is_first else "OX"
    width = planes.shape[1]
    pairs = planes.reshape(-1, 2).tolist()
    cells = [own if a else other if b else c for (a, b), c in zip(pairs, free, strict=True)]
    rows = (" ".join(cells[start : start + width]) for start in range(0, len(cells), width))
    return "\n".join([f"You are {own}.", *rows])


def _show_squares(planes: Any, agent: str) -> str:
    return _show(planes, agent == "player_1", "123456789")


def _show_columns(planes: Any, agent: str) -> str:
    return _show(planes, agent == "player_0", "." * _ROWS * _COLUMNS) + "\n1 2 3 4 5 6 7"


def _best_square(planes: Any, rng: random.Random) -> int:
    own, other = (sum(1 << 3 * r + c for r, c in _marks(planes, player)) for player in (0, 1))
    return _any_best(_square_values(own, other), rng)


def _square_values(own: int, other: int) -> dict[int, float]:
    """The value of each free square for the player to move."""
    free = [square for square in range(9) if not (own | other) >> square & 1]
    return {square: -_position_value(other, own | 1 << square) for square in free}


@cache
def _position_value(own: int, other: int) -> float:
    """The value for the player to move under perfect play, plus a little for setting traps."""
    if any(other & line == line for line in _LINES):
        return -1.0
    values = _square_values(own, other).values()
    return 0.99 * max(values) + 0.01 * sum(values) / len(values) if values else 0.0


def _best_column(planes: Any, rng: random.Random) -> int:
    own, other = (sum(_bit(c, _ROWS - 1 - r) for r, c in _marks(planes, p)) for p in (0, 1))
    values = {
        column: -_negamax(other, own | bit, _DEPTH - 1, -99, 99) - abs(column - 3) // 2 / 10
        for column, bit in _drops(own | other)
    }
    return _any_best(values, rng)


def _negamax(own: int, other: int, depth: int, alpha: float, beta: float) -> float:
    """The value of a Connect Four position for the player to move. A quicker win is worth more."""
    for step in (1, _COLUMN_BITS - 1, _COLUMN_BITS, _COLUMN_BITS + 1):
        pairs = other & other >> step
        if pairs & pairs >> 2 * step:
            return -1 - depth
    drops = _drops(own | other) if depth else []
    for _, bit in drops:
        alpha = max(alpha, -_negamax(other, own | bit, depth - 1, -beta, -alpha))
        if alpha >= beta:
            break
    return alpha if drops else 0


def _drops(taken: int) -> list[tuple[int, int]]:
    """Each open column, and the bit that a mark lands on."""
    heights = ((c, (taken >> c * _COLUMN_BITS & 2**_ROWS - 1).bit_length()) for c in _CENTER_FIRST)
    return [(column, _bit(column, height)) for column, height in heights if height < _ROWS]


def _bit(column: int, height: int) -> int:
    return 1 << column * _COLUMN_BITS + height


def _marks(planes: Any, player: int) -> Any:
    """The row and column of each of a player's marks."""
    return np.argwhere(planes[..., player]).tolist()


def _any_best(values: dict[int, float], rng: random.Random) -> int:
    best = max(values.values())
    return rng.choice([action for action, value in values.items() if value > best - 1e-9])
