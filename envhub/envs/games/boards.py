"""Tic-tac-toe and Connect Four: PettingZoo's own games, as text."""

import random
from functools import cache
from typing import Any

from envhub.contract import Split
from envhub.envs.games.discrete import DiscreteAsText
from envhub.extras import require_extra

_LINES = (0o7, 0o70, 0o700, 0o111, 0o222, 0o444, 0o421, 0o124)
_COLUMNS = 7
_ROWS = 6
_DEPTH = 4
_COLUMN_BITS = _ROWS + 1  # the spare bit keeps lines from running into the next column
_CENTRE_FIRST = (3, 2, 4, 1, 5, 0, 6)


class TicTacToe(DiscreteAsText):
    """`player_1` is X, and starts. The expert never loses."""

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
    """`player_0` is X, and starts. The expert looks four moves ahead."""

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
    """`planes` is [row, column, own or other]. `free` has what each empty cell shows."""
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
    own, other = (sum(int(bit) << n for n, bit in enumerate(planes[..., p].flat)) for p in (0, 1))
    worths = {
        n: -_square_worth(other, own | 1 << n) for n in range(9) if not (own | other) >> n & 1
    }
    return _any_best(worths, rng)


@cache
def _square_worth(own: int, other: int) -> float:
    """For the player to move, under perfect play. Of equal moves, the one that sets most traps."""
    if any(other & line == line for line in _LINES):
        return -1.0
    worths = [-_square_worth(other, own | 1 << n) for n in range(9) if not (own | other) >> n & 1]
    return 0.99 * max(worths) + 0.01 * sum(worths) / len(worths) if worths else 0.0


def _best_column(planes: Any, rng: random.Random) -> int:
    own, other = (
        sum(
            1 << c * _COLUMN_BITS + _ROWS - 1 - r
            for r, c in zip(*map(_ints, plane.nonzero()), strict=True)
        )
        for plane in (planes[..., 0], planes[..., 1])
    )
    worths = {
        column: -_column_worth(other, own | bit, _DEPTH - 1, -99, 99) - abs(column - 3) // 2 / 10
        for column, bit in _drops(own | other)
    }
    return _any_best(worths, rng)


def _column_worth(own: int, other: int, depth: int, low: float, high: float) -> float:
    """Negamax with pruning. A quicker win is worth more."""
    for step in (1, _COLUMN_BITS - 1, _COLUMN_BITS, _COLUMN_BITS + 1):
        if (pairs := other & other >> step) & pairs >> 2 * step:
            return -1 - depth
    if not depth or not (drops := _drops(own | other)):
        return 0
    for _, bit in drops:
        if (low := max(low, -_column_worth(other, own | bit, depth - 1, -high, -low))) >= high:
            break
    return low


def _drops(taken: int) -> list[tuple[int, int]]:
    """Each open column, and the bit that a mark lands on."""
    heights = ((c, (taken >> c * _COLUMN_BITS & 2**_ROWS - 1).bit_length()) for c in _CENTRE_FIRST)
    return [(c, 1 << c * _COLUMN_BITS + height) for c, height in heights if height < _ROWS]


def _ints(array: Any) -> list[int]:
    return array.tolist()  # type: ignore[no-any-return]


def _any_best(worths: dict[int, float], rng: random.Random) -> int:
    best = max(worths.values())
    return rng.choice([action for action, worth in worths.items() if worth > best - 1e-9])
