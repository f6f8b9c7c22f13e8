"""Building objects from plain data, and the reverse.

There is one notation, the one that training configs use:
`{"class_path": "envhub.agents.Window", "init_args": {"turns": 2}}`.
"""

import dataclasses
import inspect
import os
import pkgutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, get_origin

from envhub import validation
from envhub.errors import ConfigError, describe, suggestion

UNSAVED = "unsaved"
"""`{UNSAVED: name}` stands for a value that has no plain form, such as a lambda."""


def to_config(value: Any) -> Any:
    """A value as plain data.

    A dataclass becomes `class_path` and `init_args`, and a function becomes its `module:name`.
    """
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): to_config(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_config(item) for item in value]
    if inspect.isfunction(value) or isinstance(value, type):
        return _name_of(value, ":") or {UNSAVED: value.__name__}
    return part_config(value)


def part_config(part: Any, without: Collection[str] = ()) -> dict[str, Any]:
    """An object's `class_path` and `init_args`."""
    path = _name_of(type(part), ".")
    is_plain = dataclasses.is_dataclass(part) or not _takes_arguments(type(part))
    if not (path and is_plain):
        return {UNSAVED: type(part).__name__}
    return {"class_path": path, "init_args": changed_fields(part, without)}


def changed_fields(part: Any, without: Collection[str] = ()) -> dict[str, Any]:
    """The arguments of a dataclass that differ from its defaults, as plain data."""
    changed = {}
    for field in dataclasses.fields(part) if dataclasses.is_dataclass(part) else ():
        if field.init and field.name not in without:
            value = getattr(part, field.name)
            if not (type(value) is type(field.default) and value == field.default):
                changed[field.name] = to_config(value)
    return changed


def from_config(config: Any) -> Any:
    """The value that `to_config` or a training config describes."""
    if isinstance(config, list):
        return [from_config(item) for item in config]
    if not isinstance(config, dict):
        return config
    if "class_path" in config:
        return maker_of(config, passed_later=())()
    return {key: from_config(item) for key, item in config.items()}


def maker_of(
    config: Mapping[str, Any], name: str = "", passed_later: Collection[str] = ("envs", "player")
) -> partial[Any]:
    """The class at `class_path`, with its `init_args` checked and filled in.

    Args:
        config: Its `class_path` may also be the class itself.
        name: What errors call the class. By default, its `class_path`.
        passed_later: The arguments that the caller will supply. By default, a workflow's.
    """
    path = config["class_path"]
    make = find(path) if isinstance(path, str) else path
    name = name or str(path)
    parameters = {key: p for key, p in _parameters(make).items() if key not in passed_later}
    arguments = {}
    for key, value in from_config(dict(config.get("init_args") or {})).items():
        if key not in parameters:
            raise ConfigError(
                f"{name} has no setting {key!r}.{suggestion(key, parameters)} "
                f"It takes: {', '.join(parameters) or 'none'}."
            )
        arguments[key] = _checked(f"{name} {key}", value, parameters[key])
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in arguments:
            raise ConfigError(f"{name} needs {key}=...")
    return partial(make, **arguments)


def function_arguments(make: type) -> set[str]:
    """The names of a class's arguments that are functions."""
    return {name for name, parameter in _parameters(make).items() if _is_function(parameter)}


def find(name: str) -> Any:
    """The class or function at `module.name` or `module:name`."""
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        raise ConfigError(f"can't import {name}: {describe(error)}") from error


def _parameters(make: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The named parameters, including those of a base class that `**kwargs` are passed on to."""
    found: dict[str, inspect.Parameter] = {}
    for owner in make.__mro__[:-1] if isinstance(make, type) else (make,):
        parameters = inspect.signature(owner).parameters.values()
        named = (p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
        found = {p.name: p for p in named} | found
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):
            break
    return found


def _is_function(parameter: inspect.Parameter) -> bool:
    return "Callable" in str(parameter.annotation)


def _checked(name: str, value: Any, parameter: inspect.Parameter) -> Any:
    """`value` as the parameter's type. A function is imported, and one item becomes a list."""
    import pydantic  # here, since it would add to the start of every worker process
    import pydantic_core

    annotation = parameter.annotation
    if isinstance(value, str) and _is_function(parameter):
        return find(value)
    if annotation is parameter.empty or value is parameter.default:
        return value
    if get_origin(annotation) in (list, Sequence) and not isinstance(value, list | tuple):
        value = [value]
    try:
        if isinstance(value, int | float):  # converted, `true` would pass for a count
            validation.check(name, value, annotation)
            return value
        parsed = validation.parse(annotation, value, name, error=ConfigError)
    except (pydantic.PydanticUserError, pydantic_core.SchemaError):  # such as a protocol
        return value
    # For an `Iterable`, pydantic gives an iterator, which the first object made would use up.
    return value if isinstance(parsed, Iterator) else parsed


def _takes_arguments(make: type) -> bool:
    try:
        return bool(inspect.signature(make).parameters)
    except ValueError:  # a built-in type
        return True


def _name_of(thing: Any, separator: str) -> str | None:
    """The name that imports a class or function, if it has one.

    EnvHub's own go by their public names, which outlast a move to another file.
    """
    module = thing.__module__
    name = thing.__qualname__
    if module == "__main__" or not name.isidentifier():
        return None
    if module.startswith("envhub."):
        module = ".".join(module.split(".")[: 3 if module.startswith("envhub.integrations") else 2])
    return f"{module}{separator}{name}"
