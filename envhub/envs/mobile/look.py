"""What the seed changes about a phone: its colours, its sizes and where things are."""

import random
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

_T = TypeVar("_T")


class Look(NamedTuple):
    """Lengths are in dp, of which the screen has 360 by 800.

    Attributes:
        hue: Of the accent colour, from 0 to 1.
        has_bottom_bar: Whether a list's main button is below it, and not in the title bar.
        order: Decides the order of the apps, and of the settings.
    """

    hue: float
    row_height: int
    columns: int
    has_bottom_bar: bool
    has_round_icons: bool
    order: int
    time: str

    @classmethod
    def drawn(cls, rng: random.Random) -> "Look":
        return cls(
            hue=rng.randrange(12) / 12,
            row_height=rng.choice((56, 62, 68)),
            columns=rng.choice((3, 4)),
            has_bottom_bar=rng.random() < 0.5,
            has_round_icons=rng.random() < 0.5,
            order=rng.getrandbits(32),
            time=f"{rng.randrange(7, 23):02}:{rng.randrange(60):02}",
        )

    def arranged(self, items: Sequence[_T]) -> list[_T]:
        return [items[place] for place in _shuffled(self.order, len(items))]


@lru_cache(1024)
def _shuffled(seed: int, count: int) -> list[int]:
    return random.Random(seed).sample(range(count), count)
