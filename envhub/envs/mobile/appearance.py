"""What the seed changes about a phone: its colors, its sizes and where things are."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

_T = TypeVar("_T")


class Appearance(NamedTuple):
    """A phone's visual style. Lengths are in dp, of which the screen has 360 by 800.

    Attributes:
        hue: The hue of the accent color, from 0 to 1.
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
    def drawn(cls, number: int) -> "Appearance":
        """The appearance that a random number of 62 bits encodes."""
        number, hue = divmod(number, 12)
        number, height = divmod(number, 3)
        number, flags = divmod(number, 8)
        order, minutes = divmod(number, 16 * 60)
        time = f"{7 + minutes // 60:02}:{minutes % 60:02}"
        columns = 3 + flags % 2
        has_bottom_bar = flags & 2 > 0
        has_round_icons = flags & 4 > 0
        return cls(hue / 12, 56 + 6 * height, columns, has_bottom_bar, has_round_icons, order, time)

    def arranged(self, items: Sequence[_T]) -> list[_T]:
        """The items, shuffled by `order`."""
        remaining = [*items]
        order = self.order
        arranged = []
        while remaining:
            order, place = divmod(order, len(remaining))
            arranged.append(remaining.pop(place))
        return arranged
