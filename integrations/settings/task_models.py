"""The short way to name a task's user or judge: `model=NAME endpoint=URL`."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from envhub.agents import ModelJudge
from envhub.components import maker_of, to_config
from envhub.errors import ConfigError
from envhub.integrations.settings.checking import SettingError
from envhub.integrations.settings.short_names import Component, read_pairs
from envhub.integrations.users import ModelUser, NamedModel

TASK_MODELS = ("user", "judge")
"""The settings that take this form. Each becomes the environment's argument of that name."""


def as_env_argument(setting: str, component: Component) -> Any:
    """The value of `user` or `judge`, with a model's settings as the config of its class.

    Anything else, such as a function or its `module:name`, is left for the environment.
    """
    if not isinstance(component, Mapping) or "class_path" in component:
        return component
    try:
        if setting == "user":
            return to_config(_make(ModelUser, setting, component))
        naming = {f.name: component[f.name] for f in fields(NamedModel) if f.name in component}
        others = {name: value for name, value in component.items() if name not in naming}
        sampler = _make(NamedModel, setting, naming)
        return to_config(_make(ModelJudge, setting, others | {"sampler": sampler}))
    except ConfigError as error:
        raise SettingError(str(error)) from error


def from_words(setting: str, component: Component) -> Component:
    """The settings in a flag's NAME=VALUE words, or its only word if that is a name."""
    words = component.split() if isinstance(component, str) else component
    if not isinstance(words, list | tuple):
        return component
    is_name = len(words) == 1 and "=" not in str(words[0])
    return words[0] if is_name else read_pairs(setting, words)


def _make(make: type, setting: str, arguments: Mapping[str, Any]) -> Any:
    return maker_of({"class_path": make, "init_args": arguments}, f"`{setting}`", ())()
