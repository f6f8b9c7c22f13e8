"""Reading the facts and the goal of a PDDL problem.

ALFWorld's problems are flat lists of facts, which a few patterns read in about a millisecond. A
general PDDL parser would take most of a reset's time.
"""

import re
from collections import defaultdict

from envhub.envs.alfworld.world.game import Facts
from envhub.envs.alfworld.world.goals import APPLIANCES, LOOK, PLACE_TWO, TASK_TYPES, HouseholdGoal

_COMMENT = re.compile(r";.*")
_INIT = re.compile(r"\(\s*:init\b")
_GOAL = re.compile(r"\(\s*:goal\b")
_METRIC = re.compile(r"\(\s*:metric\s+\w+\s*\([^()]*\)\s*\)")
_NUMBER_FACT = re.compile(r"\(\s*=\s*\([^()]*\)\s*\d+\s*\)")  # costs, which only a planner reads
_ATOM = re.compile(r"\(([^()]*)\)")
_DIFFERENT = re.compile(r"\(\s*not\s*\(\s*=([^()]*)\)\s*\)")
_CONNECTIVES = re.compile(r"\(\s*(?:and|exists)\b|[\s)]")


def parse_problem(text: str) -> tuple[Facts, HouseholdGoal]:
    """The initial facts and the goal. Raises `ValueError` unless it is one of the six types."""
    text = _COMMENT.sub("", text.lower())
    if ":metric" in text:
        text = _METRIC.sub("", text)
    init = _INIT.search(text)
    goal = _GOAL.search(text)
    if not (init and goal and init.end() < goal.start() and text.count("(") == text.count(")")):
        raise ValueError("its pddl_problem is cut short, or lacks :init or :goal")
    return _parse_facts(text[init.end() : goal.start()]), _parse_goal(text[goal.end() :])


def _parse_facts(text: str) -> Facts:
    parts = _ATOM.split(_NUMBER_FACT.sub("", text) if "=" in text else text)
    if "".join(parts[::2]).strip() != ")":
        raise ValueError("its :init holds more than plain facts")
    facts = defaultdict(list)
    for predicate, *arguments in filter(None, map(str.split, parts[1::2])):
        facts[predicate].append(arguments)
    return facts


def _parse_goal(text: str) -> HouseholdGoal:
    parts = _ATOM.split(_DIFFERENT.sub(r"(different \1)", text))
    atoms = {tuple(atom.split()) for atom in parts[1::2] if not atom.lstrip().startswith("?")}
    types = {atom[1]: atom[2] for atom in atoms if len(atom) == 3 and atom[0].endswith("type")}
    if not _CONNECTIVES.sub("", "".join(parts[::2])):
        for task_type in TASK_TYPES:
            item = "?o1" if task_type == PLACE_TWO else "?o"
            target = "?ot" if task_type == LOOK else "?r"
            goal = HouseholdGoal(task_type, types.get(item, ""), types.get(target, ""))
            if atoms == {tuple(atom.split()) for atom in _conditions(goal)}:
                return goal
    raise ValueError("its goal is none of the six kinds of task")


def _conditions(goal: HouseholdGoal) -> list[str]:
    def placed(item: str) -> list[str]:
        return [
            f"objecttype {item} {goal.object_type}",
            f"receptacletype ?r {goal.target_type}",
            f"inreceptacle {item} ?r",
        ]

    if goal.task_type == LOOK:
        lamp = [f"objecttype ?ot {goal.target_type}", "toggleable ?ot", "istoggled ?ot"]
        nearby = ["inreceptacle ?ot ?r", "receptacleatlocation ?r ?l", "atlocation ?a ?l"]
        return [*lamp, *nearby, f"objecttype ?o {goal.object_type}", "holds ?a ?o"]
    if goal.task_type == PLACE_TWO:
        return [*placed("?o1"), *placed("?o2"), "different ?o1 ?o2"]
    if appliance := APPLIANCES.get(goal.task_type):
        return [*placed("?o"), f"{appliance.ability} ?o", f"{appliance.result} ?o"]
    return placed("?o")
