"""Tools, and making one from a typed function."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import docstring_parser
import pydantic

from envhub.errors import ConfigError, describe
from envhub.tools.attempt import Attempt
from envhub.tools.calls import BadCall
from envhub.validation import PositiveFloat, validated

DEFAULT_TIMEOUT = 30.0


@dataclass(frozen=True, kw_only=True)
@validated
class Tool:
    """Something that an agent can call. `tool` makes one from a function.

    Attributes:
        parameters: The JSON schema of its arguments.
        bind: Checks arguments, raising `BadCall`, and returns the call that is to run.
        timeout: Seconds after which a call is given up; None for no limit.
    """

    name: str
    description: str
    parameters: Mapping[str, Any]
    bind: Callable[[Mapping[str, Any], Attempt], Callable[[], Any]]
    timeout: PositiveFloat | None = DEFAULT_TIMEOUT

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w.-]+", self.name):
            raise ConfigError(f"a tool can't be named {self.name!r}: use tool(function, name=...)")


def tool(
    function: Callable[..., Any],
    *,
    name: str | None = None,
    description: str | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
) -> Tool:
    """Make a `Tool` from the signature and docstring of a plain or async function.

    A parameter of the type `Attempt`, or an untyped one named `attempt`, receives the episode's
    attempt, and is hidden from the agent.

    Args:
        function: The function that a call runs.
        name: The name that the agent calls it by. By default, the function's.
        description: What the agent is told about it. By default, the docstring's text.
        timeout: Seconds after which a call is given up; None for no limit.
    """
    if not callable(function):
        raise ConfigError(f"a tool is a function or a Tool, not {function!r}")
    inner = function.func if isinstance(function, partial) else function
    name = name or getattr(inner, "__name__", type(inner).__name__)
    doc = docstring_parser.parse(inspect.getdoc(inner) or "")
    arguments = _ToolArguments(function, name, {p.arg_name: p.description for p in doc.params})
    return Tool(
        name=name,
        description=description or " ".join((doc.description or "").split()),
        parameters=arguments.schema,
        bind=arguments.bind,
        timeout=timeout,
    )


class _ToolArguments:
    """A pydantic model of a function's parameters. Aliases let these have any name."""

    def __init__(
        self, function: Callable[..., Any], name: str, texts: Mapping[str, str | None]
    ) -> None:
        self._made_from = (function, name, texts)
        self._function = function
        try:
            self._signature = inspect.signature(function, eval_str=True)
            fixed = function.keywords if isinstance(function, partial) else {}
            parameters = [p for p in self._signature.parameters.values() if p.name not in fixed]
            if variadic := [p for p in parameters if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]:
                raise TypeError(f"name each parameter, in place of {variadic[0]}")
            self._hidden = [p.name for p in parameters if _takes_attempt(p)]
            fields: dict[str, Any] = {
                f"field_{p.name}": _field(p, texts.get(p.name))
                for p in parameters
                if p.name not in self._hidden
            }
            config = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False)
            self._model = pydantic.create_model(name, __config__=config, **fields)
            self.schema = self._model.model_json_schema()
        except (TypeError, ValueError, NameError, pydantic.PydanticUserError) as error:
            cause = describe(error).partition(". Set `")[0]
            raise ConfigError(f"can't make a tool of {name}: {cause}") from error
        for part in (self.schema, *self.schema["properties"].values()):
            part.pop("title", None)

    def __reduce__(self) -> tuple[Any, ...]:
        return _ToolArguments, self._made_from

    def bind(self, arguments: Mapping[str, Any], attempt: Attempt) -> Callable[[], Any]:
        try:
            checked = self._model.model_validate(arguments)
        except pydantic.ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
            raise BadCall("; ".join(problems)) from None
        values = {name.removeprefix("field_"): value for name, value in checked}
        bound = inspect.BoundArguments(self._signature, values)
        bound.arguments |= dict.fromkeys(self._hidden, attempt)
        return partial(self._function, *bound.args, **bound.kwargs)


def _takes_attempt(parameter: inspect.Parameter) -> bool:
    is_untyped = parameter.annotation is parameter.empty
    return parameter.annotation is Attempt or (is_untyped and parameter.name == "attempt")


def _field(parameter: inspect.Parameter, text: str | None) -> tuple[Any, Any]:
    annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
    settings: dict[str, Any] = {"description": " ".join(text.split())} if text else {}
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[annotation, pydantic.Field(alias=parameter.name, **settings)], default
