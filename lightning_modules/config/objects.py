"""Modules that were built in Python, written as sections of a run's config."""

import dataclasses
import inspect
import os
import sys
from collections.abc import Mapping
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from envhub.components import UNSAVED
from envhub.io.redaction import storable
from envhub.lightning_modules.init_args import KeepsInitArgs


def as_config(value: Any) -> Any:
    """A value in the form that the config parser reads, or `{"unsaved": name}` if it has none.

    Unlike `components.to_config`, it spells out defaults, as a resolved config does. So a run from
    objects has the digests of the same run from a config.
    """
    if isinstance(value, np.generic):
        return value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: as_config(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_config(item) for item in value]
    if inspect.isfunction(value):
        return _import_path(value) or {UNSAVED: value.__name__}
    if isinstance(value, type):
        return _class_config(value, {})
    if isinstance(value, partial) and isinstance(value.func, type) and not value.args:
        return _class_config(value.func, value.keywords)
    return _object_config(value)


def without_secrets(config: Any) -> Any:
    """An object's config without logins in URLs, or the value of a setting named like a key."""
    if isinstance(config, dict):
        kept = storable(config)
        secret = {UNSAVED: "a secret"}
        return {k: without_secrets(v) if k in kept else dict(secret) for k, v in config.items()}
    if isinstance(config, list):
        return [without_secrets(item) for item in config]
    return storable(config)


def is_unsaved(config: Any) -> bool:
    """Whether any part of a config is one that another process can't build."""
    if isinstance(config, dict):
        return UNSAVED in config or is_unsaved([*config.values()])
    if isinstance(config, list):
        return any(is_unsaved(item) for item in config)
    return isinstance(config, str) and config.startswith("__main__.")


def _object_config(value: Any) -> Any:
    cls: Any = type(value)
    if isinstance(value, KeepsInitArgs):
        return _class_config(cls, value.init_args())
    if dataclasses.is_dataclass(value):
        fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
        if not all(dataclasses.is_dataclass(base) for base in cls.__mro__[:-1]):
            return _class_config(cls, fields)
        if cls.__bases__ == (object,):  # the parser takes no class_path for these, as for `Agent`
            return as_config(fields)
    elif cls.__init__ is object.__init__ and cls.__new__ is object.__new__:
        return _class_config(cls, {})
    return {UNSAVED: cls.__name__}


def _class_config(cls: type, arguments: Mapping[str, Any]) -> dict[str, Any]:
    path = _import_path(cls)
    config: dict[str, Any] = {"class_path": path} if path else {UNSAVED: cls.__name__}
    if arguments:
        config["init_args"] = as_config(arguments)
    return config


def _import_path(definition: Any) -> str | None:
    """The shortest name by which a class or a function can be imported, if there is one."""
    name = definition.__name__
    for module in accumulate(definition.__module__.split("."), "{}.{}".format):
        if getattr(sys.modules.get(module), name, None) is definition:
            return f"{module}.{name}"
    return None
