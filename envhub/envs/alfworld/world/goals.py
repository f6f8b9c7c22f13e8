"""The six kinds of task."""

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


class Mark:
    """What has been done to an object, as bits. Plain numbers are many times faster than flags."""

    CLEAN = 1
    HOT = 2
    COOL = 4
    SLICED = 8
    TOGGLED = 16


class Treatment(NamedTuple):
    """Something that an appliance does to a held object.

    Attributes:
        ability: The fact that an object needs for it.
        appliance: The type of receptacle that does it.
        result: The fact, and `gives` the mark, that the object has afterwards.
        removes: The mark that it loses.
    """

    verb: str
    ability: str
    appliance: str
    result: str
    gives: int
    removes: int = 0


TREATMENTS = {
    CLEAN: Treatment("clean", "cleanable", "sinkbasintype", "isclean", Mark.CLEAN),
    HEAT: Treatment("heat", "heatable", "microwavetype", "ishot", Mark.HOT, Mark.COOL),
    COOL: Treatment("cool", "coolable", "fridgetype", "iscool", Mark.COOL, Mark.HOT),
}


class HouseholdGoal(NamedTuple):
    """A task: its kind, the type of object, and the type of receptacle or lamp."""

    task_type: TaskType
    object_type: str
    target_type: str
