"""A task, and the templates that generate tasks."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from envhub.envs.mobile.content import words
from envhub.envs.mobile.content.data import Data, same
from envhub.envs.mobile.content.tables import GeneratedTables, RandomDraws, Record, person
from envhub.envs.mobile.state import AppPage
from envhub.gui import Action
from envhub.tools.answers import same_answer


class PhoneTask(NamedTuple):
    """A task. It is done when the phone's data matches `goal`, and any `answer` has been given.

    Attributes:
        reads: The pages that lead to a fact which the instruction does not give.
        detail: What the user says when the agent asks.
        call: The `mcp` action that returns a missing fact.
    """

    instruction: str
    goal: Data
    answer: str | None = None
    reads: tuple[AppPage, ...] = ()
    detail: str = ""
    call: Action | None = None

    def accepts(self, answer: str) -> bool:
        """Whether an answer is right. Dollars may be written as $1,071.00, and 07:30 as 7:30."""
        if self.answer is None:
            return True
        forms = [self.answer]
        if "dollars" in self.instruction:
            forms.append(f"${self.answer}")
        if re.fullmatch(r"0\d:\d\d", self.answer):
            forms.append(self.answer[1:])
        return any(same(answer, form) or same_answer(answer, form) for form in forms)


class TaskDraw:
    """The random choices for one task. `data` is its starting data, which only `plant` changes."""

    def __init__(self, task: str) -> None:
        self.rng = RandomDraws(task)
        self.data = Data(GeneratedTables(task))

    def one(self, *choices: Any) -> Any:
        return self.rng.choice(choices)

    def record(self, table: str, **fields: Any) -> tuple[str, Record]:
        """A random record that has these fields, with its key."""
        records = self.data[table].items()
        return self.rng.choice([r for r in records if fields.items() <= r[1].items()])

    def plant(self, table: str, key: str, /, **fields: Any) -> Record:
        """Set a record's fields before the task starts."""
        self.data.content[table] = self.data.put(table, key, **fields)[table]
        return self.data[table][key]

    def having(self, table: str, **fields: Any) -> tuple[str, Record]:
        """A random record and its key, after these fields have been set in it."""
        key, _ = self.record(table)
        return key, self.plant(table, key, **fields)

    def fresh(self, choices: Sequence[str], table: str, field: str) -> str:
        """A value that no record has."""
        return self.other(choices, *(record[field] for record in self.data[table].values()))

    def other(self, choices: Sequence[str], *taken: str) -> str:
        return self.rng.choice([choice for choice in choices if choice not in taken])

    def contact_name(self) -> str:
        return str(self.record("contacts")[1]["Name"])

    def stranger(self) -> Record:
        """Someone whose first name no contact has."""
        taken = [contact["Name"].split()[0] for contact in self.data["contacts"].values()]
        return person(self.rng, self.other(words.FIRST_NAMES, *taken))

    def saying(self) -> str:
        return self.rng.choice(words.SAYINGS)

    def question(self, text: str, form: str, fact: object, pages: tuple[AppPage, ...]) -> PhoneTask:
        """A task that asks for a fact, which the last of `pages` shows."""
        return PhoneTask(f"{text} Answer with the {form} only.", self.data, str(fact), pages)


_Generate = Callable[[TaskDraw], PhoneTask]


class Template(NamedTuple):
    """A generator of tasks that start in `app`. A held-out template is only in `test`."""

    generate: _Generate
    app: str
    is_held_out: bool


class Templates(dict[str, Template]):
    """A family of templates. As a decorator, it adds a function as `<family>.<its name>`."""

    def __init__(self, family: str, app: str = "") -> None:
        self._family = family
        self._app = app

    def __call__(self, app: str = "", *, held_out: bool = False) -> Callable[[_Generate], None]:
        def add(generate: _Generate) -> None:
            name = f"{self._family}.{generate.__name__}"
            self[name] = Template(generate, app or self._app, held_out)

        return add
