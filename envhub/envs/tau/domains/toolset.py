"""A domain's tools, and how a call of one becomes the text that the agent reads."""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from envhub.envs.tau.domains.database import Database, Record
from envhub.tools.attempt import Attempt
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
        text: What the agent is told.
        db: The database after the call.
        call: The call with its arguments by name, if it succeeded.
        valid: Whether the call named a tool and had arguments of the right names and types.
    """

    text: str
    db: Database
    call: Call | None = None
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
            return Outcome(f"Error: Tool '{call.name}' not found.", db, valid=False)
        entry, schema = _described(self._functions[call.name])
        try:
            arguments = call.arguments
            arguments = schema.named(arguments) if isinstance(arguments, str) else arguments
            function: ToolFunction = entry.bind(arguments, Attempt({}))
        except BadCall as error:
            return Outcome(f"Error: wrong arguments for {call.name}. {error}", db, valid=False)
        fork = db.fork()
        try:
            result = function(db=fork)
        except Refused as refusal:
            return Outcome(f"Error: {refusal}", db)
        text = result if isinstance(result, str) else json.dumps(result)
        return Outcome(text, fork, Call(call.name, arguments))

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


@cache
def _described(function: ToolFunction) -> tuple[Tool, ToolSchema]:
    entry = tool(partial(function, db=None), timeout=None)
    return entry, ToolSchema.of(entry.name, entry.description, entry.parameters, final=False)
