"""The short way to write a component, `mcts budget=100`, and how it maps to a `class_path`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import yaml

from envhub import agents
from envhub.components import find, maker_of, to_config
from envhub.errors import ConfigError, suggestion
from envhub.integrations.settings.checking import SettingError
from envhub.io.yaml_text import load_yaml

Component = Any
"""A name with settings (one string, or its words), `class_path` and `init_args`, or an object."""

SHORT_NAMES = {
    "workflow": {
        "multi-turn": "envhub.agents.MultiTurn",
        "multi-agent": "envhub.agents.MultiAgent",
        "single-turn": "envhub.agents.SingleTurn",
        "solver-judge": "envhub.agents.SolverJudge",
        "branching": "envhub.agents.Branching",
        "best-of-n": "envhub.agents.BestOfN",
        "beam": "envhub.agents.BeamSearch",
        "depth-first": "envhub.agents.DepthFirstSearch",
        "graph": "envhub.agents.GraphOfThoughts",
        "mcts": "envhub.agents.MCTS",
        "strands": "envhub.integrations.strands.StrandsWorkflow",
        "endpoint": "envhub.integrations.server.EndpointWorkflow",
    },
    "value": {
        "rollouts": "envhub.agents.RolloutValue",
        "model": "envhub.agents.ModelValue",
        "score": "envhub.agents.ScoreValue",
    },
    "reply_format": {
        "bare": "envhub.agents.BareAction",
        "react": "envhub.agents.ReAct",
        "tags": "envhub.agents.TaggedAction",
        "tools": "envhub.agents.ToolCalls",
        "mobile-use": "envhub.agents.MobileUse",
        "answer": "envhub.agents.PlainAnswer",
    },
    "memory": {
        "full": "envhub.agents.FullHistory",
        "window": "envhub.agents.Window",
        "budget": "envhub.agents.TokenBudget",
        "summary": "envhub.agents.RunningSummary",
        "token-summary": "envhub.agents.TokenSummary",
        "rewrite": "envhub.agents.RewrittenMemory",
        "file": "envhub.agents.FileMemory",
    },
}
"""For each setting that takes a component, the class that each short name stands for."""

_BASES: dict[str, type] = {
    "workflow": agents.EnvWorkflow,
    "value": agents.Value,
    "reply_format": agents.ReplyFormat,
    "memory": agents.Memory,
}


def build(setting: str, component: Component) -> Any:
    """The memory, reply format or value function that a setting names."""
    return component if isinstance(component, _BASES[setting]) else maker(setting, component)()


def maker(setting: str, component: Component, **more: Any) -> Callable[..., Any]:
    """The component's class, with its arguments and `more` filled in.

    An async function stands for the `FunctionWorkflow` that runs it.
    """
    name, arguments = _split(setting, component)
    try:
        make = _find(setting, name) if isinstance(name, str) else name
        label = f"`{setting}` {getattr(name, '__name__', name)}"
        if setting == "workflow" and inspect.iscoroutinefunction(make):
            arguments = {"function": partial(make, **arguments)}
            make = agents.FunctionWorkflow
        if not (isinstance(make, type) and issubclass(make, _BASES[setting])):
            also = " or an async function" if setting == "workflow" else ""
            raise ConfigError(f"{label} must be a subclass of {_BASES[setting].__name__}{also}")
        return maker_of({"class_path": make, "init_args": arguments | more}, label)
    except ConfigError as error:
        raise SettingError(str(error)) from error


def read_pairs(setting: str, words: Sequence[str]) -> dict[str, Any]:
    """The values that words of the form NAME=VALUE give. Each VALUE is YAML."""
    values = {}
    for word in words:
        name, equals, text = str(word).partition("=")
        if not (name and equals):
            raise SettingError(f"`{setting}` takes NAME=VALUE, not {word!r}")
        if not text:  # most often a shell variable that is not set
            raise SettingError(f"`{setting}` {name} has no value: give one, or write null")
        try:
            values[name] = load_yaml(text)
        except yaml.YAMLError as error:
            problem = f"`{setting}` {name}: {text!r} is not valid YAML; quote it"
            raise SettingError(problem) from error
    return values


def as_pairs(values: Mapping[str, Any] | Sequence[str]) -> list[str]:
    """Values as NAME=VALUE words. Stored digests depend on this spelling."""
    if not isinstance(values, Mapping):
        return [str(word) for word in values]
    return [f"{name}={_as_yaml(value)}" for name, value in values.items()]


def as_words(component: Component) -> list[str]:
    """A component as its name and NAME=VALUE words. Stored digests depend on this spelling."""
    if isinstance(component, str):
        return component.split()
    if isinstance(component, list | tuple):
        return as_pairs(component)
    if isinstance(component, partial):
        return [*as_words(component.func), *as_pairs(component.keywords)]
    config = to_config(component)
    if isinstance(config, str):
        return [config]
    if "class_path" not in config:
        return as_pairs(config)
    path = str(config["class_path"])
    name = path if ":" in path else ":".join(path.rsplit(".", 1))
    return [name, *as_pairs(config.get("init_args") or {})]


def _as_yaml(value: Any) -> str:
    try:
        return yaml.safe_dump(value)
    except yaml.YAMLError:  # an object from Python
        return yaml.safe_dump(to_config(value))


def _split(setting: str, component: Component) -> tuple[Any, dict[str, Any]]:
    """A component's class or the name of it, and its arguments."""
    match component.split() if isinstance(component, str) else component:
        case [name, *words]:
            return name, read_pairs(setting, words)
        case {"class_path": name} if isinstance(component.get("init_args") or {}, Mapping):
            return name, dict(component.get("init_args") or {})
        case partial():
            return component.func, component.keywords
    if callable(component):
        return component, {}
    raise SettingError(f"`{setting}` takes a name or a class_path, not {component!r:.60}")


def _find(setting: str, name: str) -> Any:
    short_names = SHORT_NAMES[setting]
    class_names = {path.rpartition(".")[2]: path for path in short_names.values()}
    if path := short_names.get(name) or class_names.get(name):
        return find(path)
    if ":" not in name and "." not in name:
        choices = f"{', '.join(short_names)} or module:name"
        raise ConfigError(f"`{setting}` is {choices}, not {name!r}.{suggestion(name, short_names)}")
    try:
        return find(name)
    except ConfigError as error:
        raise ConfigError(f"`{setting}`: {error}") from error
