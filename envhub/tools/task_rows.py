"""Checking the rows of a user's tasks, and adding what an environment needs to them."""

import re
import string
from dataclasses import dataclass
from typing import Any

from envhub.errors import ConfigError
from envhub.io.tables import Row, texts_of
from envhub.tools.calls import Call, load_json
from envhub.tools.tasks import ANSWERS, QUESTIONS, TaskFileLayout, by_content

_LIST_START = re.compile(r"""\s*\[\s*(?:["'\u2018\u201c{]|\]\s*$)""")


@dataclass(frozen=True)
class QuestionRows:
    """Adds a row's `instruction` and `expert_actions`. It is hashable, as part of a cache key."""

    prompt: str | None
    needs_answer: bool

    @property
    def layout(self) -> TaskFileLayout:
        return TaskFileLayout(self, self._columns)

    def __call__(self, row: Row) -> Row:
        row = row.with_fields(instruction=self._instruction(row))
        answer = row.need(*ANSWERS) if self.needs_answer else row.first(*ANSWERS)
        if answer is None or answer == [] or isinstance(row.get("expert_actions"), list):
            return row
        best = answer[0] if isinstance(answer, list) else answer
        return row.with_fields(expert_actions=[str(Call("answer", str(best)))])

    @property
    def _columns(self) -> tuple[str, ...]:
        if self.prompt is None:
            return QUESTIONS
        try:
            fields = [part[1] for part in string.Formatter().parse(self.prompt)]
        except ValueError as error:
            raise ConfigError(f"prompt is malformed ({error}): write other braces twice") from None
        return tuple(filter(None, fields))

    def _instruction(self, row: Row) -> str:
        if self.prompt is not None:
            try:
                return self.prompt.format_map(row)
            except (LookupError, ValueError, TypeError, AttributeError) as error:
                raise row.error(f"prompt can't use {error}; the row has {[*row]}") from None
        question = row.need(*QUESTIONS)
        first, *others = (name for name in QUESTIONS if row.first(name) is not None)
        if others and others != ["task"]:  # beside a question, that is its kind
            hint = f"{{{first}}} {{{others[0]}}}"
            raise row.error(f"two columns could be the question: give a prompt, such as {hint!r}")
        if isinstance(question, list | dict):
            raise row.error("the question must be text: give a prompt that picks it out")
        return str(question).strip()


@dataclass(frozen=True)
class ConversationRows(QuestionRows):
    """Prepares rows whose question, if they have one, is a user's first message.

    Attributes:
        user_column: The column that the user can't do without, if there is one.
    """

    user_column: str | None

    @property
    def layout(self) -> TaskFileLayout:
        """Many conversations open alike, so the whole row decides its split."""
        return TaskFileLayout(self, (*self._columns, "scenario", "script"), identity=by_content)

    def __call__(self, row: Row) -> Row:
        if self.needs_answer and row.first(*ANSWERS) is None:
            raise row.error("give a reward function, or an answer column for the last message")
        has_opening = self.prompt is not None or row.first(*QUESTIONS) is not None
        row = row.with_fields(instruction=self._instruction(row) if has_opening else "")
        if self.user_column == "scenario":
            row.need("scenario")
        if self.user_column == "script" and "script" not in row:
            raise row.error(f"user='script' needs a column named script; the row has {[*row]}")
        if "script" in row:
            row = row.with_fields(script=_lines(row))
        if self.user_column == "script" and not (has_opening or row["script"]):
            raise row.error("it has neither a question nor a script, so the user says nothing")
        return row


def _lines(row: Row) -> list[str]:
    """The row's `script`, from a list, that list as text, or text with a message on each line."""
    lines = row.first("script")
    if isinstance(lines, str):
        lines = _list_in(row, lines) if _LIST_START.match(lines) else lines.splitlines()
    if not isinstance(lines, list | tuple):
        lines = [] if lines is None else [lines]
    if not all(isinstance(line, str | int | float) for line in lines):
        raise row.error("script must be a list of the user's messages, each as text")
    return [text for line in lines if (text := str(line).strip())]


def _list_in(row: Row, cell: str) -> list[Any]:
    """The list that a cell spells in JSON, or in Python as pandas writes it."""
    lines = load_json(cell)
    lines = lines if isinstance(lines, list) else texts_of(cell)
    if lines == [cell]:
        raise row.error("script starts like a list, but can't be read as one: check its quotes")
    return lines
