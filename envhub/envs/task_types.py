"""The argument `task_types`, which narrows an environment to some of its kinds of task."""

from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import TypeVar

from envhub.errors import ConfigError, suggestion

TaskTypes = str | Sequence[str] | None
"""A name or a pattern such as `clock.*`, a list of them, or None for all."""

_Name = TypeVar("_Name", bound=str)
_MOST_LISTED = 12


def choose_types(task_types: TaskTypes, known: Collection[_Name]) -> tuple[_Name, ...]:
    """The known task types that `task_types` selects, in the order of `known`."""
    patterns = _patterns(task_types)
    for pattern in patterns:
        if not any(fnmatchcase(str(name), pattern) for name in known):
            hint = suggestion(pattern, known)
            raise ConfigError(f"task_types: none fits {pattern!r}.{hint}{_list_types(known)}")
    return tuple(name for name in known if any(fnmatchcase(str(name), p) for p in patterns))


def narrowed_source(source: str, task_types: TaskTypes) -> str:
    """`source`, with a note of the selected task types unless all of them are selected."""
    patterns = _patterns(task_types)
    return source if "*" in patterns else f"{source}, only {' and '.join(patterns)}"


def _patterns(task_types: TaskTypes) -> list[str]:
    if task_types is None:
        return ["*"]
    patterns = [task_types] if isinstance(task_types, str) else task_types
    if not (isinstance(patterns, Collection) and all(isinstance(p, str) for p in patterns)):
        raise ConfigError(f"task_types takes names or patterns, not {task_types!r}")
    if not patterns:
        raise ConfigError("task_types is empty: leave it out for all")
    return sorted(set(patterns))


def _list_types(known: Iterable[str]) -> str:
    families = dict.fromkeys(f"{name.split('.')[0]}.*" if "." in name else name for name in known)
    return f" There are: {', '.join(families)}" if len(families) <= _MOST_LISTED else ""
