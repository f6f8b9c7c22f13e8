"""Generated households: the same facts as in a game file, made from the task's id."""

import random
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from envhub.contract import Split
from envhub.envs.alfworld.generated import rooms
from envhub.envs.alfworld.generated.floor_plans import FloorPlan, HouseholdSize, floor_plans
from envhub.envs.alfworld.world import goals
from envhub.envs.alfworld.world.commands import HELP
from envhub.envs.alfworld.world.game import Facts, GameVersion, HouseholdGame
from envhub.envs.alfworld.world.goals import APPLIANCES, TASK_TYPES, HouseholdGoal, TaskType
from envhub.envs.alfworld.world.replies import TASK_PREFIX
from envhub.registry.task_ids import NumberedTasks

_TASKS_PER_TYPE = {"train": 10_000, "val": 100, "test": 100}
_VERSION = GameVersion(old_dialect=False, sinks_clean=False, help=HELP)

_ROOMS_FOR = {
    goals.PLACE: tuple(rooms.ROOMS),
    goals.LOOK: tuple(rooms.LAMPS),
    goals.CLEAN: ("kitchen", "kitchen", "bathroom"),
    goals.HEAT: ("kitchen",),
    goals.COOL: ("kitchen",),
    goals.PLACE_TWO: tuple(rooms.ROOMS),
}
_SENTENCES = {  # the original's two for each type
    goals.PLACE: ("put a {} in {}.", "put some {} on {}."),
    goals.LOOK: ("look at {} under the {}.", "examine the {} with the {}."),
    goals.CLEAN: ("put a clean {} in {}.", "clean some {} and put it in {}."),
    goals.HEAT: ("put a hot {} in {}.", "heat some {} and put it in {}."),
    goals.COOL: ("put a cool {} in {}.", "cool some {} and put it in {}."),
    goals.PLACE_TWO: ("put two {} in {}.", "find two {} and put them in {}."),
}
_OTHER_THINGS = {"small": (2, 4), "medium": (10, 18), "full": (20, 50)}
_IRREGULAR = 0.03  # the chance of each irregularity, for each object


class GeneratedGames(NumberedTasks):
    """The generated games of a split, as `<split>/<task type>/<number>`."""

    def __init__(self, size: HouseholdSize, split: Split, task_types: Sequence[TaskType]) -> None:
        super().__init__(_TASKS_PER_TYPE, split, task_types)
        self._size = size
        self.source = f"generated ({size} households)"

    def game(self, task: str) -> HouseholdGame:
        return _generate(self._size, task)

    def is_old_dialect(self, task: str) -> bool:
        return _VERSION.old_dialect


@lru_cache(maxsize=512)
def _generate(size: HouseholdSize, task: str) -> HouseholdGame:
    return HouseholdGame(*draw_household(size, task), _VERSION)


def draw_household(size: HouseholdSize, task: str) -> tuple[Facts, HouseholdGoal, str]:
    """The facts, goal and task sentence of a game. It starts unwon, and always stays winnable."""
    split, name, _ = task.split("/")
    task_type = TASK_TYPES[TASK_TYPES.index(name)]
    rng = random.Random(f"{size} {task}")
    while True:
        room = rng.choice(_ROOMS_FOR[task_type])
        plan = rng.choice(floor_plans(room, size, unseen=split == "test"))
        house = _House(rng, room, plan)
        if candidates := house.possible_goals(task_type):
            break
    thing, target = rng.choice(candidates)
    needed = 2 if task_type == goals.PLACE_TWO else 1
    spare = rng.randint(0, 0 if size == "small" else 1)
    for _ in range(needed + spare):
        house.add_thing(thing, avoiding=target)
    others = [kind for kind in house.things if kind != thing]
    for _ in range(rng.randint(*_OTHER_THINGS[size]) if others else 0):
        house.add_thing(rng.choice(others))
    house.add_fixtures()
    sentence = TASK_PREFIX + rng.choice(_SENTENCES[task_type]).format(thing, target)
    return house.facts, HouseholdGoal(task_type, f"{thing}type", f"{target}type"), sentence


class _House:
    """Collects the facts of a room as it is filled.

    Attributes:
        things: The classes of object that can be put down somewhere in it.
    """

    def __init__(self, rng: random.Random, room: str, plan: FloorPlan) -> None:
        self._rng = rng
        self._room = room
        self._plan = plan
        self._kinds = sorted({receptacle.kind for receptacle in plan})
        self._stands = [r for r, (kind, *_) in enumerate(plan) if kind in rooms.LAMP_STANDS]
        self._containers: list[tuple[str, int]] = []
        self.things = [thing for thing in rooms.ROOMS[room].things if self._homes(thing)]
        self.facts: dict[str, list[tuple[str, ...]]] = defaultdict(list)
        self._add_fact("atlocation", "agent", _location(0))
        for r, (kind, location, openable) in enumerate(plan):
            self._add_fact("receptacletype", self._receptacle(r), f"{kind}type")
            self._add_fact("receptacleatlocation", self._receptacle(r), _location(location))
            if openable:
                self._add_fact("openable", self._receptacle(r))
        for thing in self.things:
            for kind in self._homes(thing):
                self._add_fact("cancontain", f"{kind}type", f"{thing}type")

    def possible_goals(self, task_type: TaskType) -> list[tuple[str, str]]:
        """Each class of object, with a class of receptacle or lamp, that a task may ask for."""
        if task_type == goals.LOOK:
            return [(thing, rooms.LAMPS[self._room]) for thing in self.things if self._stands]
        things = self.things
        if appliance := APPLIANCES.get(task_type):
            equipped = appliance.receptacle_type.removesuffix("type") in self._kinds
            things = [t for t in things if equipped and t in rooms.ABILITIES[appliance.ability]]
        homes = {thing: self._homes(thing) for thing in things}
        return [(thing, kind) for thing in things for kind in homes[thing] if len(homes[thing]) > 1]

    def add_thing(self, kind: str, avoiding: str = "") -> None:
        rng = self._rng
        plan = self._plan
        homes = [home for home in self._homes(kind) if home != avoiding]
        places = [r for r, receptacle in enumerate(plan) if receptacle.kind in homes]
        home = rng.choice(homes)  # the class first, or twenty cabinets would get everything
        r = rng.choice([r for r in places if plan[r].kind == home])
        astray = rng.random() < _IRREGULAR
        nearest = rng.choice(plan if astray else [plan[r]])
        name = self._add_object(kind, nearest.location)
        self._add_fact("pickupable", name)
        for also in {r, rng.choice(places) if rng.random() < _IRREGULAR else r}:
            self._add_fact("inreceptacle", name, self._receptacle(also))
        for ability, kinds in rooms.ABILITIES.items():
            if kind in kinds:
                self._add_fact(ability, name)
        if home == "fridge" and kind in rooms.ABILITIES["coolable"] and rng.random() < 0.1:
            self._add_fact("iscool", name)
        beside = [container for container, at in self._containers if at == r]
        if kind in rooms.ABILITIES["isreceptacleobject"]:
            self._containers.append((name, r))
        elif kind in rooms.SMALL_THINGS and beside and rng.random() < 0.2:
            self._add_fact("inreceptacleobject", name, rng.choice(beside))

    def add_fixtures(self) -> None:
        for kind in rooms.ROOMS[self._room].fixtures:
            self._add_object(kind, self._rng.choice(self._plan).location)
        if self._room in rooms.LAMPS and self._stands:
            r = self._rng.choice(self._stands)
            lamp = self._add_object(rooms.LAMPS[self._room], self._plan[r].location)
            self._add_fact("toggleable", lamp)
            self._add_fact("inreceptacle", lamp, self._receptacle(r))

    def _add_object(self, kind: str, location: int) -> str:
        # Numbers follow identifiers, and must not tell the order in which things were added.
        name = f"{kind}_bar_{self._rng.randrange(10**6):06}_{len(self.facts['objecttype'])}"
        self._add_fact("objecttype", name, f"{kind}type")
        self._add_fact("objectatlocation", name, _location(location))
        return name

    def _homes(self, thing: str) -> list[str]:
        """The classes of receptacle in this room that can hold `thing`."""
        return [kind for kind in self._kinds if thing in rooms.HOLDS[kind]]

    def _receptacle(self, r: int) -> str:
        kind = self._plan[r].kind  # "basin" anywhere in an identifier is added to its class
        return f"{kind.removesuffix('basin')}_bar_{r:02}_bar_{kind}"

    def _add_fact(self, predicate: str, *arguments: str) -> None:
        self.facts[predicate].append(arguments)


def _location(number: int) -> str:
    return f"loc_bar_{number:02}"
