"""Parts such as a memory or a workflow as plain data, in the form that a training config has."""

import dataclasses
import inspect
import os
import pkgutil
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from envhub.errors import ConfigError, describe

UNSAVED = "unsaved"
"""The only key of what stands for a value that has no plain form, such as a lambda."""


def to_config(value: Any) -> Any:
    """A dataclass becomes `class_path` and `init_args`, and a function its `module:name`."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): to_config(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(to_config, value)]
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
    """The arguments of a dataclass that are not its defaults."""
    fields = dataclasses.fields(part) if dataclasses.is_dataclass(part) else ()
    given = (field for field in fields if field.init and field.name not in without)
    return {
        field.name: to_config(value)
        for field in given
        if not _is_default(value := getattr(part, field.name), field.default)
    }


def from_config(config: Any) -> Any:
    """The value that `to_config` or a training config describes."""
    if isinstance(config, list):
        return [*map(from_config, config)]
    if not isinstance(config, dict):
        return config
    if "class_path" in config:
        try:
            return maker_of(config)()
        except TypeError as error:
            raise ConfigError(f"can't make {config['class_path']}: {error}") from error
    return {key: from_config(item) for key, item in config.items()}


def maker_of(config: Mapping[str, Any]) -> partial[Any]:
    """The class with its `init_args` filled in."""
    kind = find(config["class_path"])
    arguments = from_config(config.get("init_args") or {})
    for name in function_arguments(kind) & arguments.keys():
        if isinstance(arguments[name], str):
            arguments[name] = find(arguments[name])
    return partial(kind, **arguments)


def function_arguments(kind: type) -> set[str]:
    """The names of a class's arguments that are functions."""
    parameters = inspect.signature(kind).parameters.values()
    return {parameter.name for parameter in parameters if "Callable" in str(parameter.annotation)}


def find(name: str) -> Any:
    """The class or function at `module.name` or `module:name`."""
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        raise ConfigError(f"can't import {name}: {describe(error)}") from error


def _is_default(value: Any, default: Any) -> bool:
    return type(value) is type(default) and bool(value == default)


def _takes_arguments(kind: type) -> bool:
    try:
        return bool(inspect.signature(kind).parameters)
    except ValueError:  # a built-in type
        return True


def _name_of(thing: Any, separator: str) -> str | None:
    """Ours go by their public names, which outlast a move to another file."""
    module = thing.__module__
    name = thing.__qualname__
    if module == "__main__" or not name.isidentifier():
        return None
    if module.startswith("envhub."):
        module = ".".join(module.split(".")[: 3 if module.startswith("envhub.integrations") else 2])
    return f"{module}{separator}{name}"
