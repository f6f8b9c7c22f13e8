"""The registry of an environment's tools, through which every call goes."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, NamedTuple

import pydantic_core
from annotated_types import Ge

from envhub.errors import ConfigError, Fault, ModelError, OutOfTime, describe, suggestion
from envhub.tools.attempt import Attempt, FinishedCall, said
from envhub.tools.calls import BadCall, Call, as_json_value
from envhub.tools.functions import Tool, tool
from envhub.tools.schema import ToolSchema
from envhub.tools.waiting import CallTimeout, call_within
from envhub.validation import validated

Caller = Callable[[Callable[[], Any], float | None], Any]
"""Calls a function under a time limit, as `call_within` does."""


class ToolResult(NamedTuple):
    """What the agent is told, and whether the call named a tool and had good arguments."""

    text: str
    valid: bool


class Toolbox:
    """Tools by name. Copies of an environment share it.

    Args:
        tools: Functions, or `Tool`s.
        max_result_chars: The middle of a longer result is left out.
    """

    @validated
    def __init__(
        self,
        tools: Iterable[Tool | Callable[..., Any]] = (),
        max_result_chars: Annotated[int, Ge(100)] = 4_000,
    ) -> None:
        self._tools: dict[str, tuple[Tool, ToolSchema]] = {}
        self._max_chars = max_result_chars
        for entry in tools:
            self.add(entry)

    def add(self, entry: Tool | Callable[..., Any], *, final: bool = False) -> None:
        """Register a tool. A `final` one hands in the answer."""
        entry = entry if isinstance(entry, Tool) else tool(entry)
        if entry.name in self._tools:
            raise ConfigError(f"two tools are named {entry.name!r}: rename one, or leave it out")
        schema = ToolSchema.of(entry.name, entry.description, entry.parameters, final)
        self._tools[entry.name] = entry, schema

    @property
    def schemas(self) -> tuple[ToolSchema, ...]:
        return tuple(schema for _, schema in self._tools.values())

    def call(
        self, call: Call, attempt: Attempt | None = None, caller: Caller = call_within
    ) -> ToolResult:
        """Run a call, and add it to the attempt. What goes wrong is told to the agent.

        Only a `Fault` or a `ModelError` gets through, as those are not the agent's doing, and
        `OutOfTime`, which ends the episode.
        """
        attempt = attempt or Attempt({})
        name = call.name if call.name in self._tools else call.name.lower()
        if name not in self._tools:
            hint = suggestion(name[:100], self._tools) or f" There are: {', '.join(self._tools)}."
            return _refuse(call, f"Error: there is no tool {call.name[:100]!r}.{hint}", attempt)
        entry, schema = self._tools[name]
        try:
            arguments = schema.named(call.arguments)
            function = entry.bind(arguments, attempt)
        except BadCall as error:
            text = self._shorten(f"Error: wrong arguments for {name}. {error}")
            return _refuse(call, text, attempt)
        failed = True
        try:
            text = _as_text(caller(function, entry.timeout))
            failed = False
        except CallTimeout:
            text = f"Error: {name} took over {entry.timeout:g} s."
        except (Fault, ModelError, OutOfTime):
            raise
        except (Exception, SystemExit) as error:
            text = f"Error: {describe(error)}"
        text = self._shorten(text)
        call = Call(name, arguments)
        attempt.calls.append((call, text))
        if schema.final:
            attempt.transcript.append(said("assistant", attempt.answer))
        else:
            attempt.transcript.append(FinishedCall(call, text, failed).entry)
        return ToolResult(text, valid=True)

    def _shorten(self, text: str) -> str:
        half = self._max_chars // 2
        excess = len(text) - self._max_chars
        if excess <= 0:
            return text
        return f"{text[:half]}\n[{excess:,} characters left out]\n{text[half + excess :]}"


def _refuse(call: Call, text: str, attempt: Attempt) -> ToolResult:
    attempt.transcript.append(FinishedCall(call, text, failed=True).entry)
    return ToolResult(text, valid=False)


def _as_text(result: object) -> str:
    if result is None:
        return "Done."
    if isinstance(result, str):
        return result or "(empty)"
    return pydantic_core.to_json(result, fallback=as_json_value, bytes_mode="base64").decode()
