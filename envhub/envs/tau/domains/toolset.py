"""A domain's tools, and how a call of one becomes the text that the agent reads."""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from envhub.envs.tau.domains.database import Database, Record
from envhub.tools.attempt import Attempt, FinishedCall
from envhub.tools.calls import BadCall, Call
from envhub.tools.functions import Tool, tool
from envhub.tools.schema import ToolSchema

ToolFunction = Callable[..., Any]
"""A function whose first parameter, `db`, is a `Database`. The agent gives the others."""


class Refused(Exception):
    """A tool's refusal of a call. The message is the original's, word for word."""


class Outcome(NamedTuple):
    """The result of a call.

    Attributes:
        finished: The call, with its arguments by name, and what the agent is told.
        db: The database after the call.
        valid: Whether the call named a tool and had arguments of the right names and types.
    """

    finished: FinishedCall
    db: Database
    valid: bool = True


class Toolset:
    """Tools by name. Unlike a `Toolbox`, it words results and errors as the original does."""

    def __init__(self, functions: Iterable[ToolFunction]) -> None:
        self._functions = {function.__name__: function for function in functions}

    @property
    def schemas(self) -> tuple[ToolSchema, ...]:
        return tuple(_described(function)[1] for function in self._functions.values())

    def call(self, call: Call, db: Database) -> Outcome:
        """Run a call on a fork of `db`."""
        if call.name not in self._functions:
            return Outcome(_failed(call, f"Tool '{call.name}' not found."), db, valid=False)
        entry, schema = _described(self._functions[call.name])
        try:
            given = call.arguments
            arguments = schema.named(given) if isinstance(given, str) else given
            function: ToolFunction = entry.bind(arguments, Attempt({}))
        except BadCall as error:
            problem = f"wrong arguments for {call.name}. {error}"
            return Outcome(_failed(call, problem), db, valid=False)
        call = Call(call.name, arguments)
        fork = db.fork()
        try:
            result = function(db=fork)
        except Refused as refusal:
            return Outcome(_failed(call, str(refusal)), db)
        text = result if isinstance(result, str) else json.dumps(result)
        return Outcome(FinishedCall(call, text), fork)

    def play(self, calls: Sequence[Call], db: Database) -> Database:
        """The database after all of `calls`. Those that fail change nothing."""
        for call in calls:
            db = self.call(call, db).db
        return db


def require(condition: object, refusal: str) -> None:
    if not condition:
        raise Refused(refusal)


def found(record: Record | None, refusal: str) -> Record:
    if record is None:
        raise Refused(refusal)
    return record


def _failed(call: Call, problem: str) -> FinishedCall:
    return FinishedCall(call, f"Error: {problem}", failed=True)


@cache
def _described(function: ToolFunction) -> tuple[Tool, ToolSchema]:
    entry = tool(partial(function, db=None), timeout=None)
    return entry, ToolSchema.of(entry.name, entry.description, entry.parameters, final=False)
