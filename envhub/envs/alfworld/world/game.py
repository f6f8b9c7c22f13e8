"""A game: all that never changes while it is played, and the state that it starts in.

Receptacles, objects and locations are each numbered from 0, in the order of their identifiers,
which is the order of every list in an observation. Throughout this package, `r` is a receptacle.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from envhub.envs.alfworld.world.goals import APPLIANCES, LOOK, HouseholdGoal, ObjectFlag

Facts = Mapping[str, Sequence[Sequence[str]]]
"""The arguments of each initial fact, by predicate, all in lower case."""

NOTHING = -1
"""What empty hands hold."""

_FLAGS = {appliance.result: appliance.gives for appliance in APPLIANCES.values()} | {
    "issliced": ObjectFlag.SLICED,
    "istoggled": ObjectFlag.TOGGLED,
}

# Each predicate's arguments: an agent, location, object, receptacle or type.
_SIGNATURES = {
    "atlocation": "al",
    "receptacleatlocation": "rl",
    "objectatlocation": "ol",
    "inreceptacle": "or",
    "inreceptacleobject": "oo",
    "receptacletype": "rt",
    "objecttype": "ot",
    "cancontain": "tt",
    "openable": "r",
    "opened": "r",
    **dict.fromkeys(("pickupable", "moveable", "toggleable", "sliceable"), "o"),
    **dict.fromkeys(("cleanable", "heatable", "coolable", "isreceptacleobject", *_FLAGS), "o"),
}


class GameVersion(NamedTuple):
    """The points on which the known versions of the game files differ.

    Attributes:
        old_dialect: Objects are put "in/on" and not moved, and an arrival names the location.
        sinks_clean: A receptacle of type Sink cleans, as a SinkBasin does.
        help: The reply to `help`, or None if there is no such command.
    """

    old_dialect: bool
    sinks_clean: bool
    help: str | None


class WorldState(NamedTuple):
    """Where things are. The original keeps `contents` and `lying` apart, and they often disagree.

    Attributes:
        opened: Whether each receptacle is open.
        contents: The objects in each receptacle. One may be in several.
        lying: The objects at each location.
        flags: Each object's `ObjectFlag`s.
        taken: (object, receptacle) for each taking that was not undone. Only `look` shows them.
    """

    location: int
    held: int
    opened: tuple[bool, ...]
    contents: tuple[tuple[int, ...], ...]
    lying: tuple[tuple[int, ...], ...]
    flags: tuple[int, ...]
    taken: frozenset[tuple[int, int]] = frozenset()


class Command(NamedTuple):
    """A command, as its verb and what it acts on."""

    verb: str
    receptacle: int = NOTHING
    item: int = NOTHING


class HouseholdGame:
    """A household with its goal. It is read-only, so that episodes and threads can share it.

    Raises `ValueError` if the facts are not of the shape that the engine is exact for.
    """

    def __init__(
        self, facts: Facts, goal: HouseholdGoal, sentence: str, version: GameVersion
    ) -> None:
        self.goal = goal
        self.sentence = sentence
        self.version = version
        numbered = _NumberedFacts(facts)
        self.receptacles = numbered.names("r")
        self.objects = numbered.names("o")
        self.locations = numbered.names("l")
        self.receptacle_types: tuple[str, ...] = numbered.only("receptacletype")
        self.object_types: tuple[str, ...] = numbered.only("objecttype")
        self.location_of: tuple[int, ...] = numbered.only("receptacleatlocation")
        self.receptacles_at = numbered.inverse("receptacleatlocation")
        self.inner_objects = numbered.inverse("inreceptacleobject")
        self.openable = numbered.having("openable")
        self.pickupable = numbered.having("pickupable")
        self.toggleable = numbered.having("toggleable")
        self.sliceable = numbered.having("sliceable")
        self.containers = numbered.having("isreceptacleobject")
        accepted = defaultdict(set)
        for receptacle_type, object_type in facts.get("cancontain", ()):
            accepted[receptacle_type].add(object_type)
        self.accepts = tuple(accepted[kind] for kind in self.receptacle_types)
        self.treatable = {t: numbered.having(t.ability) for t in APPLIANCES.values()}
        by_type = {t.receptacle_type: t for t in APPLIANCES.values()}
        if version.sinks_clean:
            by_type["sinktype"] = by_type["sinkbasintype"]
        self.appliance_at = tuple(map(by_type.get, self.receptacle_types))
        self.knives = _of_type(self.object_types, "knifetype", "butterknifetype")

        self.appliance = APPLIANCES.get(goal.task_type)
        self.wanted = _of_type(self.object_types, goal.object_type)
        if self.appliance:
            self.wanted &= self.treatable[self.appliance]
        lamp_types = [goal.target_type] if goal.task_type == LOOK else []
        self.lamps = _of_type(self.object_types, *lamp_types) & self.toggleable
        self.targets = sorted(_of_type(self.receptacle_types, goal.target_type))

        walks = {f"go to {name}": Command("go", r) for r, name in enumerate(self.receptacles)}
        self.anywhere = walks | {"inventory": Command("inventory"), "look": Command("look")}
        if version.help is not None:
            self.anywhere["help"] = Command("help")
        self.start = numbered.state()

    def __deepcopy__(self, memo: object) -> Self:
        return self


class _NumberedFacts:
    """The facts, with numbers in place of identifiers."""

    def __init__(self, facts: Facts) -> None:
        self._columns: dict[str, list[Sequence[str]]] = {}
        entities: dict[str, set[str]] = {kind: set() for kind in "alort"}
        for predicate, rows in facts.items():
            kinds = _SIGNATURES.get(predicate)
            if kinds is None:
                raise ValueError(f"it starts with a fact of an unknown kind, {predicate[:40]!r}")
            if set(map(len, rows)) - {len(kinds)}:
                raise ValueError(f"a {predicate!r} fact has the wrong number of arguments")
            self._columns[predicate] = [*zip(*rows, strict=True)]
            for kind, column in zip(kinds, self._columns[predicate], strict=False):
                entities[kind].update(column)
        if len(entities["a"]) != 1:
            raise ValueError(f"it has {len(entities['a'])} agents")
        self._ids = {kind: sorted(entities[kind]) for kind in "alor"}
        self._numbers = {name: n for ids in self._ids.values() for n, name in enumerate(ids)}
        if len(self._numbers) < sum(map(len, self._ids.values())):
            raise ValueError("one identifier stands for things of two kinds")
        self._names = _display_names(entities["l"] | entities["o"] | entities["r"])

    def names(self, kind: str) -> tuple[str, ...]:
        return tuple(self._names[identifier] for identifier in self._ids[kind])

    def having(self, predicate: str) -> frozenset[int]:
        return frozenset(self._numbers[name] for (name,) in self._rows(predicate))

    def only(self, predicate: str) -> tuple[Any, ...]:
        """The one second argument of each first one: a type's name, or else a number."""
        subject, kind = tuple(_SIGNATURES[predicate])
        rows = set(self._rows(predicate))
        values = dict(rows)
        if not len(rows) == len(values) == len(self._ids[subject]):
            counts = Counter(name for name, _ in rows)
            odd = next(name for name in self._ids[subject] if counts[name] != 1)
            raise ValueError(f"{odd} has {counts[odd]} {predicate!r} facts, not one")
        found = [values[name] for name in self._ids[subject]]
        return tuple(found if kind == "t" else map(self._numbers.get, found))

    def inverse(self, predicate: str) -> tuple[tuple[int, ...], ...]:
        """The first arguments that go with each second one, ascending."""
        found: list[set[int]] = [set() for _ in self._ids[_SIGNATURES[predicate][1]]]
        for first, second in self._rows(predicate):
            found[self._numbers[second]].add(self._numbers[first])
        return tuple(tuple(sorted(numbers)) for numbers in found)

    def state(self) -> WorldState:
        flags = [0] * len(self._ids["o"])
        opened = self.having("opened")
        for predicate, flag in _FLAGS.items():
            for item in self.having(predicate):
                flags[item] |= flag
        return WorldState(
            location=self.only("atlocation")[0],
            held=NOTHING,
            opened=tuple(r in opened for r in range(len(self._ids["r"]))),
            contents=self.inverse("inreceptacle"),
            lying=self.inverse("objectatlocation"),
            flags=tuple(flags),
        )

    def _rows(self, predicate: str) -> Iterable[Any]:
        return zip(*self._columns.get(predicate, ()), strict=True)


def _display_names(identifiers: Iterable[str]) -> dict[str, str]:
    """Names such as `drawer 2`. Within a class, the last identifier gets the number 1."""
    names = {}
    counts = Counter[str]()
    for identifier in sorted(identifiers, reverse=True):
        kind, separator, _ = identifier.partition("_bar_")
        if not separator:
            raise ValueError(f"the identifier {identifier[:40]!r} has no '_bar_' after its class")
        if "basin" in identifier:
            kind += "basin"
        counts[kind] += 1
        names[identifier] = f"{kind} {counts[kind]}"
    return names


def _of_type(types: Sequence[str], *wanted: str) -> frozenset[int]:
    return frozenset(number for number, kind in enumerate(types) if kind in wanted)
