"""The task templates, and the ids of their tasks: `<split>/<template>/<number>`."""

from collections.abc import Sequence

from envhub.contract import Split
from envhub.envs.mobile.tasks import across, lookups, people, plans, questions, shopping, system
from envhub.registry.task_ids import NumberedTasks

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
    **lookups.ask,
    **lookups.mcp,
}

_TASKS_OF_A_TEMPLATE = {"train": 10_000, "val": 100, "test": 100}


def template_of(task: str) -> str:
    return task.split("/")[1]


class PhoneTasks(NumberedTasks):
    """The ids of a split's tasks. `test` has the held-out templates, and the others the rest."""

    def __init__(self, split: Split, templates: Sequence[str]) -> None:
        self._blocks = []
        for name, count in _TASKS_OF_A_TEMPLATE.items():
            chosen = [t for t in templates if TEMPLATES[t].is_held_out == (name == "test")]
            if chosen and split in (name, "all"):
                self._blocks.append(([f"{name}/{template}" for template in chosen], count))

    def first_of_each(self, count: int) -> list[str]:
        """The first tasks of each template in each split."""
        return [f"{p}/{n}" for prefixes, _ in self._blocks for n in range(count) for p in prefixes]
