"""A task, and what a template draws one with."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from envhub.envs.mobile.apps.app import Route
from envhub.envs.mobile.content import words
from envhub.envs.mobile.content.data import Data, same
from envhub.envs.mobile.content.random_draws import RandomDraws
from envhub.envs.mobile.content.tables import GeneratedTables, Record, person, unused
from envhub.gui import Action
from envhub.tools.answers import same_answer


class PhoneTask(NamedTuple):
    """It is done when the phone's data is as in `goal`, and any `answer` has been given.

    Attributes:
        reads: Where the expert looks up what the instruction does not say.
        detail: What the user tells when asked.
        call: The `mcp` action that gives what is missing.
    """

    instruction: str
    goal: Data
    answer: str | None = None
    reads: tuple[Route, ...] = ()
    detail: str = ""
    call: Action | None = None

    def accepts(self, answer: str) -> bool:
        """An amount of dollars may be written as $1,071.00, and the time 07:30 as 7:30."""
        if self.answer is None:
            return True
        forms = [self.answer]
        if "dollars" in self.instruction:
            forms.append(f"${self.answer}")
        if re.fullmatch(r"0\d:\d\d", self.answer):
            forms.append(self.answer[1:])
        return any(same(answer, form) or same_answer(answer, form) for form in forms)


class TaskDraw:
    """`data` is the phone at the start. Only `plant` may change it."""

    def __init__(self, task: str) -> None:
        self.rng = RandomDraws(task)
        self.data = Data(GeneratedTables(task))

    def one(self, *choices: Any) -> Any:
        return self.rng.choice(choices)

    def record(self, table: str, **fields: Any) -> tuple[str, Record]:
        """Any one that has these fields, with its key."""
        records = self.data[table].items()
        return self.rng.choice([r for r in records if fields.items() <= r[1].items()])

    def plant(self, table: str, key: str, fields: Record) -> Record:
        """Set a record's fields before the task starts."""
        self.data.content[table] = self.data.put(table, key, fields)[table]
        return self.data[table][key]

    def having(self, table: str, **fields: Any) -> tuple[str, Record]:
        """Any record, which is given these fields."""
        key, _ = self.record(table)
        return key, self.plant(table, key, fields)

    def fresh(self, choices: Sequence[str], table: str, field: str) -> str:
        """A value that no record has."""
        return unused(self.rng, choices, [record[field] for record in self.data[table].values()])

    def other(self, choices: Sequence[str], current: str) -> str:
        return unused(self.rng, choices, [current])

    def stranger(self) -> Record:
        """Someone whose first name no contact has."""
        taken = [contact["Name"].split()[0] for contact in self.data["contacts"].values()]
        return person(self.rng, unused(self.rng, words.FIRST_NAMES, taken))

    def saying(self) -> str:
        return self.rng.choice(words.SAYINGS)


class Template(NamedTuple):
    """`app` is where its work starts. One that `is_held_out` is in `test`, and only there."""

    draw: Callable[[TaskDraw], PhoneTask]
    app: str
    is_held_out: bool


class Templates(dict[str, Template]):
    """A family, by name. As a decorator it adds the function `do_it` as `<family>.do_it`."""

    def __init__(self, family: str, app: str = "") -> None:
        self._family = family
        self._app = app

    def __call__(
        self, app: str = "", *, held_out: bool = False
    ) -> Callable[[Callable[[TaskDraw], PhoneTask]], Callable[[TaskDraw], PhoneTask]]:
        def add(draw: Callable[[TaskDraw], PhoneTask]) -> Callable[[TaskDraw], PhoneTask]:
            self[f"{self._family}.{draw.__name__}"] = Template(draw, app or self._app, held_out)
            return draw

        return add
