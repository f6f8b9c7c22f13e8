"""The six task types, and what each asks of an object."""

from typing import Literal, NamedTuple, get_args

TaskType = Literal[
    "pick_and_place_simple",
    "look_at_obj_in_light",
    "pick_clean_then_place_in_recep",
    "pick_heat_then_place_in_recep",
    "pick_cool_then_place_in_recep",
    "pick_two_obj_and_place",
]
TASK_TYPES: tuple[TaskType, ...] = get_args(TaskType)
PLACE, LOOK, CLEAN, HEAT, COOL, PLACE_TWO = TASK_TYPES


class ObjectFlag:
    """What has been done to an object, as bits. Plain numbers are much faster than `enum.Flag`."""

    CLEAN = 1
    HOT = 2
    COOL = 4
    SLICED = 8
    TOGGLED = 16


class Appliance(NamedTuple):
    """A type of receptacle that cleans, heats or cools a held object. That is called treating it.

    Attributes:
        ability: The fact that an object needs in order to be treated.
        result: The fact that the object has afterwards.
        gives: The `ObjectFlag` that the object gains.
        removes: The `ObjectFlag` that it loses.
    """

    verb: str
    ability: str
    receptacle_type: str
    result: str
    gives: int
    removes: int = 0


APPLIANCES = {
    CLEAN: Appliance("clean", "cleanable", "sinkbasintype", "isclean", ObjectFlag.CLEAN),
    HEAT: Appliance("heat", "heatable", "microwavetype", "ishot", ObjectFlag.HOT, ObjectFlag.COOL),
    COOL: Appliance("cool", "coolable", "fridgetype", "iscool", ObjectFlag.COOL, ObjectFlag.HOT),
}


class HouseholdGoal(NamedTuple):
    """A task: its type, the type of object, and the type of receptacle or lamp."""

    task_type: TaskType
    object_type: str
    target_type: str
