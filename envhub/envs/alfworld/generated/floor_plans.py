"""Generated rooms, before anything is put in them."""

import random
import zlib
from functools import lru_cache
from typing import Literal, NamedTuple

from envhub.envs.alfworld.generated.rooms import OPENABLE, ROOMS

HouseholdSize = Literal["small", "medium", "full"]

_RECEPTACLES = {"small": (3, 4), "medium": (8, 12)}
_SHARES_A_LOCATION = 0.12
_SEEN_PLANS = 100  # of each kind of room
_UNSEEN_PLANS = 25


class Receptacle(NamedTuple):
    """A piece of furniture. Several may stand at one location."""

    kind: str
    location: int
    openable: bool


FloorPlan = tuple[Receptacle, ...]


@lru_cache(maxsize=32)
def floor_plans(room: str, size: HouseholdSize, unseen: bool) -> tuple[FloorPlan, ...]:
    """The seen or the unseen plans of a room. A hash of its furniture puts each plan in one set."""
    rng = random.Random(f"{room} {size} {unseen}")
    found = list[FloorPlan]()
    while len(found) < (_UNSEEN_PLANS if unseen else _SEEN_PLANS):
        kinds = _furniture(rng, room, size)
        if (zlib.crc32(" ".join(kinds).encode()) % 5 == 0) == unseen:
            found.append(_arrange(rng, kinds))
    return tuple(found)


def _furniture(rng: random.Random, room: str, size: HouseholdSize) -> list[str]:
    furniture = ROOMS[room].furniture
    if size == "full":
        return [kind for kind, span in furniture.items() for _ in range(rng.randint(*span))]
    copies = 1 if size == "small" else 3
    stock = [kind for kind, (_, most) in furniture.items() for _ in range(min(most, copies))]
    return sorted(rng.sample(stock, rng.randint(*_RECEPTACLES[size])))


def _arrange(rng: random.Random, kinds: list[str]) -> FloorPlan:
    rng.shuffle(kinds)
    plan = []
    location = 0
    for index, kind in enumerate(kinds):
        if index < 2 or rng.random() >= _SHARES_A_LOCATION:
            location += 1
        plan.append(Receptacle(kind, location, rng.random() < OPENABLE.get(kind, 0)))
    return tuple(plan)
