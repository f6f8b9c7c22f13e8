"""The argument `task_types`, which narrows an environment to some of its kinds of task."""

from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import TypeVar

from envhub.errors import ConfigError, suggestion

TaskTypes = str | Sequence[str] | None
"""A name or a pattern such as `clock.*`, a list of them, or None for all."""

_Name = TypeVar("_Name", bound=str)
_MOST_LISTED = 12


def choose_types(given: TaskTypes, known: Collection[_Name]) -> tuple[_Name, ...]:
    """Those of `known` that are asked for, in its order."""
    patterns = _patterns(given)
    for pattern in patterns:
        if not any(fnmatchcase(str(name), pattern) for name in known):
            hint = suggestion(pattern, known)
            raise ConfigError(f"task_types: none fits {pattern!r}.{hint}{_listed(known)}")
    return tuple(name for name in known if any(fnmatchcase(str(name), p) for p in patterns))


def narrowed(source: str, given: TaskTypes) -> str:
    """A result's `source` says so if it is not over all types."""
    patterns = _patterns(given)
    return source if "*" in patterns else f"{source}, only {' and '.join(patterns)}"


def _patterns(given: TaskTypes) -> list[str]:
    patterns = ["*"] if given is None else [given] if isinstance(given, str) else given
    if not (isinstance(patterns, Collection) and all(isinstance(p, str) for p in patterns)):
        raise ConfigError(f"task_types takes names or patterns, not {given!r}")
    if not patterns:
        raise ConfigError("task_types is empty: leave it out for all")
    return sorted(set(patterns))


def _listed(known: Iterable[str]) -> str:
    families = dict.fromkeys(f"{name.split('.')[0]}.*" if "." in name else name for name in known)
    return f" There are: {', '.join(families)}" * (len(families) <= _MOST_LISTED)
