"""Generated rooms, before anything is put in them."""

import random
import zlib
from functools import lru_cache
from typing import Literal, NamedTuple

from envhub.envs.alfworld.generated.rooms import OPENABLE, ROOMS

Size = Literal["small", "medium", "full"]

_RECEPTACLES = {"small": (3, 4), "medium": (8, 12)}
_SHARES_A_LOCATION = 0.12
_SEEN_LAYOUTS, _UNSEEN_LAYOUTS = 100, 25  # of each kind of room


class Receptacle(NamedTuple):
    kind: str
    location: int
    openable: bool


Layout = tuple[Receptacle, ...]


@lru_cache(maxsize=32)
def layouts(room: str, size: Size, unseen: bool) -> tuple[Layout, ...]:
    """A hash of a room's furniture says whether it is held out, so no two sets share a list."""
    rng = random.Random(f"{room} {size} {unseen}")
    found = list[Layout]()
    while len(found) < (_UNSEEN_LAYOUTS if unseen else _SEEN_LAYOUTS):
        kinds = _furniture(rng, room, size)
        if (zlib.crc32(" ".join(kinds).encode()) % 5 == 0) == unseen:
            found.append(_arrange(rng, kinds))
    return tuple(found)


def _furniture(rng: random.Random, room: str, size: Size) -> list[str]:
    furniture = ROOMS[room].furniture
    if size == "full":
        return [kind for kind, span in furniture.items() for _ in range(rng.randint(*span))]
    copies = 1 if size == "small" else 3
    stock = [kind for kind, (_, most) in furniture.items() for _ in range(min(most, copies))]
    return sorted(rng.sample(stock, rng.randint(*_RECEPTACLES[size])))


def _arrange(rng: random.Random, kinds: list[str]) -> Layout:
    rng.shuffle(kinds)
    layout = []
    location = 0
    for index, kind in enumerate(kinds):
        location += index < 2 or rng.random() >= _SHARES_A_LOCATION
        layout.append(Receptacle(kind, location, rng.random() < OPENABLE.get(kind, 0)))
    return tuple(layout)
