"""Flags that choose a part by name, with its settings: `--workflow mcts budget=100`."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, get_args, get_origin

import yaml

from envhub import agents
from envhub.errors import ConfigError, describe, suggestion
from envhub.io.yaml_text import load_yaml

_CHOICES: Mapping[str, Mapping[str, Callable[..., Any] | str]] = {
    "workflow": {
        "multi-turn": agents.MultiTurn,
        "multi-agent": agents.MultiAgent,
        "single-turn": agents.SingleTurn,
        "solver-judge": agents.SolverJudge,
        "branching": agents.Branching,
        "best-of-n": agents.BestOfN,
        "beam": agents.BeamSearch,
        "depth-first": agents.DepthFirstSearch,
        "graph": agents.GraphOfThoughts,
        "mcts": agents.MCTS,
        "strands": "envhub.integrations.strands:StrandsWorkflow",
        "endpoint": "envhub.integrations.server:EndpointWorkflow",
    },
    "value": {
        "rollouts": agents.RolloutValue,
        "model": agents.ModelValue,
        "score": agents.ScoreValue,
    },
    "reply_format": {
        "bare": agents.BareAction,
        "react": agents.ReAct,
        "tags": agents.TaggedAction,
        "tools": agents.ToolCalls,
        "mobile-use": agents.MobileUse,
        "answer": agents.PlainAnswer,
    },
    "memory": {
        "full": agents.FullHistory,
        "window": agents.Window,
        "budget": agents.TokenBudget,
        "summary": agents.RunningSummary,
        "file": agents.FileMemory,
    },
}
_GIVEN = ("envs", "player")
_OBJECTS = ("judge", "within", "value")


def add_argument(group: Any, kind: str, default: str, repeats: bool = False) -> None:
    group.add_argument(
        _flag(kind),
        action="append" if repeats else "store",
        nargs="+",
        metavar=("NAME", "SETTING=VALUE"),
        help=f"{', '.join(_CHOICES[kind])}, or module:name of your own (default: {default})",
    )


def choose(kind: str, words: Sequence[str], **more: Any) -> Callable[..., Any]:
    """What makes the part, with its settings filled in."""
    flag = _flag(kind)
    name = words[0]
    make = _find(kind, name)
    settings = read_settings(flag, words[1:])
    if inspect.iscoroutinefunction(make):
        make = partial(agents.FunctionWorkflow, function=partial(make, **settings))
        settings = {}
    parameters = _parameters(make)
    filled = getattr(make, "keywords", ())
    known = [n for n in parameters if n not in (*_GIVEN, *_OBJECTS, *filled)]
    if more.keys() - parameters.keys():
        raise ConfigError(f"{flag} {name} takes no {_flag(min(more))}")
    for key, value in settings.items():
        if key not in known:
            takes = f"It takes: {', '.join(known) or 'none'}."
            raise ConfigError(
                f"{flag} {name} has no setting {key!r}.{suggestion(key, known)} {takes}"
            )
        settings[key] = _fitted(f"{flag} {name} {key}", value, parameters[key].annotation)
    for key in known:
        if parameters[key].default is inspect.Parameter.empty and key not in settings:
            raise ConfigError(f"{flag} {name} needs {key}=...")
    return partial(make, **settings, **more)


def read_settings(flag: str, words: Sequence[str]) -> dict[str, Any]:
    """Each word is NAME=VALUE, with a YAML value."""
    settings = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not (name and equals):
            raise ConfigError(f"{flag} takes NAME=VALUE, not {word!r}")
        if not text:  # most often a shell variable that is not set
            raise ConfigError(f"{flag} {name} has no value: give one, or write null")
        try:
            settings[name] = load_yaml(text)
        except yaml.YAMLError as error:
            raise ConfigError(f"{flag} {name}: {text!r} is not valid YAML; quote it") from error
    return settings


def _parameters(make: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Those that have a name, and those of any base that `**kwargs` are passed on to."""
    found: dict[str, inspect.Parameter] = {}
    for owner in make.__mro__[:-1] if isinstance(make, type) else (make,):
        own = inspect.signature(owner).parameters.values()
        found = {p.name: p for p in own if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)} | found
        if not any(p.kind is p.VAR_KEYWORD for p in own):
            break
    return found


def _flag(kind: str) -> str:
    return f"--{kind.replace('_', '-')}"


def _find(kind: str, name: str) -> Any:
    choices = _CHOICES[kind]
    classes = {getattr(c, "__name__", str(c).rpartition(":")[2]): c for c in choices.values()}
    if choice := choices.get(name) or classes.get(name):  # one of an extra is imported only now
        return pkgutil.resolve_name(choice) if isinstance(choice, str) else choice
    if ":" not in name:
        listed = f"{', '.join(choices)} or module:name"
        raise ConfigError(f"{_flag(kind)} is {listed}, not {name!r}.{suggestion(name, choices)}")
    found = _imported(_flag(kind), name)
    base = next(iter(choices.values())).__mro__[1]  # type: ignore[union-attr]
    is_function = kind == "workflow" and inspect.iscoroutinefunction(found)
    if not (is_function or (isinstance(found, type) and issubclass(found, base))):
        also = " or an async function" * (kind == "workflow")
        raise ConfigError(f"{_flag(kind)}: {name} must be a subclass of {base.__name__}{also}")
    return found


def _imported(flag: str, name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        raise ConfigError(f"{flag}: can't import {name}: {describe(error)}") from error


def _fitted(name: str, value: Any, kind: Any) -> Any:
    """Numbers are checked by the part itself."""
    origins: list[object] = [*map(get_origin, (kind, *get_args(kind)))]
    if value is not None and Callable in origins:
        return _imported(name, str(value))
    if getattr(kind, "__origin__", None) is list and not isinstance(value, list):
        return [value]
    if kind in (str, bool) and not isinstance(value, kind):
        advice = "true or false" if kind is bool else "text: put it in quotes inside the quotes"
        raise ConfigError(f"{name} must be {advice}")
    return value
