"""What generated rooms are made of. The classes and their numbers follow the official games."""

from typing import NamedTuple


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


class RoomKind(NamedTuple):
    """A kind of room.

    Attributes:
        furniture: The fewest and the most of each class of receptacle in a room of full size.
        things: What can be picked up there.
        fixtures: What can't, and lies in no receptacle.
    """

    furniture: dict[str, tuple[int, int]]
    things: tuple[str, ...]
    fixtures: tuple[str, ...]


ROOMS = {
    "kitchen": RoomKind(
        {
            "cabinet": (4, 16), "coffeemachine": (1, 1), "countertop": (1, 4),
            "diningtable": (0, 1), "drawer": (2, 9), "fridge": (1, 1), "garbagecan": (1, 1),
            "microwave": (1, 1), "shelf": (0, 3), "sinkbasin": (1, 1), "stoveburner": (4, 6),
            "toaster": (1, 1),
        },
        _words(
            "apple bowl bread butterknife cup dishsponge egg fork glassbottle kettle knife ladle "
            "lettuce mug pan peppershaker plate pot potato saltshaker soapbottle spatula spoon "
            "tomato winebottle"
        ),
        _words("chair lightswitch stoveknob window"),
    ),
    "living room": RoomKind(
        {
            "armchair": (1, 2), "cabinet": (0, 4), "coffeetable": (0, 2), "diningtable": (0, 1),
            "drawer": (0, 9), "dresser": (0, 1), "garbagecan": (1, 1), "ottoman": (0, 1),
            "safe": (0, 1), "shelf": (0, 8), "sidetable": (1, 4), "sofa": (1, 2),
        },
        _words(
            "book box cellphone creditcard keychain laptop newspaper pen pillow remotecontrol "
            "statue tissuebox vase watch wateringcan"
        ),
        _words("chair lightswitch painting television window"),
    ),
    "bedroom": RoomKind(
        {
            "armchair": (0, 1), "bed": (1, 2), "cabinet": (0, 2), "desk": (1, 2),
            "drawer": (2, 10), "dresser": (0, 1), "garbagecan": (1, 1), "laundryhamper": (0, 1),
            "safe": (0, 1), "shelf": (0, 8), "sidetable": (0, 2),
        },
        _words(
            "alarmclock basketball book bowl box cd cellphone cloth creditcard keychain laptop "
            "mug pen pencil pillow statue"
        ),
        _words("blinds chair lightswitch mirror window"),
    ),
    "bathroom": RoomKind(
        {
            "bathtubbasin": (0, 1), "cabinet": (0, 6), "cart": (0, 1), "countertop": (1, 2),
            "drawer": (0, 6), "garbagecan": (1, 1), "handtowelholder": (1, 3), "shelf": (0, 2),
            "sinkbasin": (1, 2), "toilet": (1, 1), "toiletpaperhanger": (1, 1),
            "towelholder": (1, 2),
        },
        _words(
            "candle cloth dishsponge handtowel plunger soapbar soapbottle spraybottle tissuebox "
            "toiletpaper towel"
        ),
        _words("lightswitch mirror showerdoor window"),
    ),
}  # fmt: skip

_FOOD = _words("apple bread egg lettuce potato tomato")
_CUTLERY = _words("butterknife fork knife ladle spatula spoon")
_DISHES = _words("bowl cup mug plate")
_COOKWARE = _words("kettle pan pot")
_BOTTLES = _words("glassbottle winebottle")
_SHAKERS = _words("peppershaker saltshaker")
_WASHING = _words("cloth dishsponge handtowel soapbar")
_TOILETRIES = (*_WASHING, *_words("candle soapbottle spraybottle tissuebox toiletpaper"))
_POCKET = _words("cd cellphone creditcard keychain watch")
_PAPERS = _words("book newspaper pen pencil")
_ORNAMENTS = _words("alarmclock box statue vase wateringcan")
_LOUNGING = _words("book box cellphone creditcard keychain laptop newspaper pillow remotecontrol")
_DESKTOP = (*_POCKET, *_PAPERS, *_ORNAMENTS, *_words("basketball bowl laptop mug remotecontrol"))
_TABLETOP = (
    *_FOOD, *_CUTLERY, *_DISHES, *_COOKWARE, *_BOTTLES, *_SHAKERS, *_TOILETRIES, *_DESKTOP,
)  # fmt: skip
_STORED = (*_DISHES, *_COOKWARE, *_BOTTLES, *_SHAKERS, *_TOILETRIES)

HOLDS = {
    "armchair": _LOUNGING,
    "bathtubbasin": _WASHING,
    "bed": _words("basketball book cellphone laptop pillow"),
    "cabinet": (*_STORED, *_words("book box cd ladle newspaper plunger vase")),
    "cart": (*_TOILETRIES, "plunger"),
    "coffeemachine": ("mug",),
    "coffeetable": (*_DESKTOP, "tissuebox"),
    "countertop": _TABLETOP,
    "desk": _DESKTOP,
    "diningtable": _TABLETOP,
    "drawer": (*_CUTLERY, *_SHAKERS, *_TOILETRIES, *_POCKET, *_PAPERS, "remotecontrol"),
    "dresser": (*_DESKTOP, "cloth", "tissuebox"),
    "fridge": (*_FOOD, *_DISHES, *_BOTTLES, "pan", "pot"),
    "garbagecan": (*_FOOD, *_WASHING, *_words("cd newspaper pen pencil spraybottle tissuebox")),
    "handtowelholder": ("handtowel",),
    "laundryhamper": ("cloth",),
    "microwave": (*_DISHES, *_words("apple bread egg potato tomato")),
    "ottoman": _LOUNGING,
    "safe": (*_POCKET, "statue", "vase"),
    "shelf": (*_STORED, *_POCKET, *_PAPERS, *_ORNAMENTS, "remotecontrol"),
    "sidetable": _TABLETOP,
    "sinkbasin": (*_CUTLERY, *_DISHES, *_COOKWARE, *_WASHING, *_words("apple egg potato tomato")),
    "sofa": _LOUNGING,
    "stoveburner": _COOKWARE,
    "toaster": (),
    "toilet": _TOILETRIES,
    "toiletpaperhanger": ("toiletpaper",),
    "towelholder": ("towel",),
}
"""What each class of receptacle can contain."""

OPENABLE = {"cabinet": 0.77, "drawer": 0.84, "fridge": 1.0, "microwave": 1.0, "safe": 0.92}
"""The share of each class that has a door. The others behave as surfaces."""

LAMPS = {"bedroom": "desklamp", "living room": "floorlamp"}
LAMP_STANDS = _words("coffeetable desk diningtable dresser shelf sidetable")

ABILITIES = {
    "cleanable": (
        *_CUTLERY, *_DISHES, *_COOKWARE,
        *_words("apple cloth dishsponge egg lettuce potato soapbar tomato"),
    ),
    "heatable": _words("apple bread cup egg mug plate potato tomato"),
    "coolable": (*_FOOD, *_DISHES, *_words("pan pot winebottle")),
    "sliceable": _FOOD,
    "isreceptacleobject": (*_DISHES, *_words("box pan pot")),
}  # fmt: skip
"""The classes of object that have each fact."""

SMALL_THINGS = (*_CUTLERY, *_POCKET, "pen", "pencil")
"""What may lie in a container object."""
