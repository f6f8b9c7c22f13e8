"""Random draws for generated content."""

import random
from collections.abc import Sequence
from typing import TypeVar

_T = TypeVar("_T")


class RandomDraws:
    """Draws from `random.random`, whose sequence for a seed is the same in every Python version.

    `random`'s own `choice` and `sample` promise no such thing, and take three times as long.
    """

    def __init__(self, seed: str | int) -> None:
        self.random = random.Random(seed).random

    def between(self, low: int, high: int) -> int:
        """A whole number that is at least `low` and less than `high`."""
        return low + int(self.random() * (high - low))

    def choice(self, items: Sequence[_T]) -> _T:
        return items[int(self.random() * len(items))]

    def sample(self, items: Sequence[_T], count: int) -> list[_T]:
        remaining = [*items]
        draw = self.random
        return [remaining.pop(int(draw() * len(remaining))) for _ in range(count)]
