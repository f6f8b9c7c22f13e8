"""Making flags from a class of settings, and reading them back."""

import argparse
import inspect
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic.fields import FieldInfo

from envhub.errors import ConfigError
from envhub.integrations.settings.checking import SettingError, Settings
from envhub.integrations.settings.short_names import SHORT_NAMES
from envhub.integrations.settings.task_models import TASK_MODELS

_Settings = TypeVar("_Settings", bound=Settings)

_POSITIONALS = ("env", "envs", "source")
_METAVARS = {
    "ENV": ("env", "envs"),
    "FILE": ("output", "store", "config", "screen_file", "players"),
    "FOLDER": ("report",),
    "PATH": ("input", "data_dir"),
    "[NAME=]PATH": ("checkpoints",),
    "NAME=VALUE": ("env_kwargs", "chat_template_kwargs"),
    "NAME": ("model", "api_key_env", "protocol"),
    "ID": ("task", "pad_id"),
    "URL": ("endpoint",),
    "TEMPLATE": ("system_prompt", "turn_prompt", "history_prompt"),
    "TEXT": ("unchanged_text", "endpoint_version"),
    "SECONDS": ("timeout", "step_timeout"),
    "P": ("noise", "expert_share", "max_faults", "val_fraction"),
    "N": (
        *("tasks", "group_size", "concurrency", "retries", "devices", "keep", "iteration"),
        *("max_steps", "max_workers", "max_tokens", "max_prompt_tokens", "max_image_side"),
        *("history", "screenshots", "max_actions", "jpeg_quality"),
    ),
}


def add_flags(
    parser: argparse.ArgumentParser, settings: type[Settings], without: Collection[str] = ()
) -> None:
    """Add a flag for each setting, under the heading of the class that first defines it."""
    groups = {}
    for name, field in settings.model_fields.items():
        if name in without:
            continue
        options = _options(name, field)
        if name in _POSITIONALS:
            if not field.is_required():
                options["nargs"] = "*" if options.pop("action", None) else "?"
            parser.add_argument(name, **options)
            continue
        owner = next(c for c in reversed(settings.__mro__) if name in inspect.get_annotations(c))
        if owner not in groups:
            heading = str(owner.__doc__).partition(".")[0]
            groups[owner] = parser.add_argument_group(heading)
        groups[owner].add_argument(_flag(name), dest=name, required=field.is_required(), **options)


def read_flags(options: argparse.Namespace, settings: type[_Settings], **more: Any) -> _Settings:
    """The settings that the flags give. Their text is converted and checked here."""
    values = {name: getattr(options, name, None) for name in settings.model_fields}
    return settings(**values | more)


@contextmanager
def naming_flags() -> Iterator[None]:
    """Have errors name flags, where the library names settings."""
    try:
        yield
    except SettingError as error:
        raise ConfigError(re.sub(r"`(\w+)`", lambda name: _flag(name[1]), str(error))) from error


def _flag(name: str) -> str:
    return "--set" if name == "env_kwargs" else f"--{name.replace('_', '-')}"


def _options(name: str, field: FieldInfo) -> dict[str, Any]:
    """The arguments of `add_argument`. A flag that is not given reads as None."""
    options: dict[str, Any] = {"default": None}
    sentences = [str(field.description)]
    types = (field.annotation, *get_args(field.annotation))
    if metavar := next((word for word, names in _METAVARS.items() if name in names), None):
        options["metavar"] = metavar
    elif choices := [c for one in types if get_origin(one) is Literal for c in get_args(one)]:
        options["choices"] = choices
    if field.annotation is bool:
        options["action"] = "store_true"
    elif bool in types:
        options["action"] = argparse.BooleanOptionalAction
    elif name == "checkpoints":
        options["nargs"] = "+"
    elif list in map(get_origin, types):
        options["action"] = "append"
        sentences.append("It may be repeated.")
    elif field.default is not None and not field.is_required():
        sentences.append(f"By default, {field.default}.")
    if name in SHORT_NAMES:
        options |= {"nargs": "+", "metavar": ("NAME", "SETTING=VALUE")}
        sentences.append(f"The names are {', '.join(SHORT_NAMES[name])}, or your own module:name.")
    if name in TASK_MODELS:
        options |= {"nargs": "+", "metavar": "SETTING=VALUE"}
    return options | {"help": " ".join(sentences).replace("%", "%%")}
