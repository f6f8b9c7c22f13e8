"""The task templates, and the ids of their tasks: `<split>/<template>/<number>`."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from envhub.contract import Split
from envhub.envs.mobile.tasks import (
    across,
    lookups,
    people,
    plans,
    questions,
    shopping,
    system,
    vague,
)
from envhub.errors import ConfigError, suggestion
from envhub.task_ids import NumberedTasks

TEMPLATES = {
    **system.settings,
    **people.contacts,
    **people.messages,
    **system.clock,
    **plans.calendar,
    **plans.notes,
    **people.mail,
    **shopping.shop,
    **questions.question,
    **across.cross,
    **vague.ask,
    **lookups.mcp,
}

_TASKS_OF_A_TEMPLATE = {"train": 10_000, "val": 100, "test": 100}


def template_of(task: str) -> str:
    return task.split("/")[1]


def matching(patterns: str | Sequence[str]) -> list[str]:
    """The names of the templates that any of the patterns fits."""
    given = [patterns] if isinstance(patterns, str) else patterns
    if not (isinstance(given, Sequence) and given and all(isinstance(p, str) for p in given)):
        raise ConfigError(f"templates takes names or patterns like 'clock.*', not {patterns!r}")
    for pattern in given:
        if not any(fnmatchcase(name, pattern) for name in TEMPLATES):
            families = ", ".join(dict.fromkeys(f"{name.split('.')[0]}.*" for name in TEMPLATES))
            hint = suggestion(pattern, TEMPLATES)
            raise ConfigError(f"no template fits {pattern!r}.{hint} The families are: {families}")
    return [name for name in TEMPLATES if any(fnmatchcase(name, pattern) for pattern in given)]


class PhoneTasks(NumberedTasks):
    """`test` has the templates that are held out, and the other splits have the rest."""

    def __init__(self, split: Split, templates: Sequence[str]) -> None:
        self._blocks = []
        for name, count in _TASKS_OF_A_TEMPLATE.items():
            kinds = [t for t in templates if TEMPLATES[t].is_held_out == (name == "test")]
            if kinds and split in (name, "all"):
                self._blocks.append(([f"{name}/{kind}" for kind in kinds], count))

    def first_of_each(self, count: int) -> list[str]:
        """The first tasks of each template in each split."""
        return [f"{p}/{n}" for prefixes, _ in self._blocks for n in range(count) for p in prefixes]
