"""What a stage depends on, beyond the files that its settings name."""

import inspect
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from envhub import registry
from envhub.cli.checkpoints import revision_at_hub
from envhub.cli.pipeline.stages import Stage
from envhub.errors import EnvHubError
from envhub.provenance import texts_in, user_files

_MODEL_KEYS = ("policy", "model", "checkpoints", "reference")


def code_and_data(stage: Stage) -> list[Path]:
    """The user's modules with all that they import and read, and the tasks that they register."""
    envs = _values_of(stage.settings, ("env",))
    registered = (path for env in envs if ":" in env for path in _registered_files(env))
    return sorted({*user_files(stage.texts), *registered})


def hub_revisions(stage: Stage) -> dict[str, str]:
    """By name, each of its models that is at the Hugging Face Hub, if that can be found out."""
    if stage.settings.get("endpoint"):
        return {}
    names = {text.rpartition("=")[2] for text in _values_of(stage.settings, _MODEL_KEYS)}
    names = {name for name in names if not os.path.exists(os.path.expanduser(name))}  # noqa: PTH110, PTH111
    return {name: revision for name in names - {"policy"} if (revision := _revision(name))}


@cache
def _revision(name: str) -> str | None:
    with suppress(EnvHubError):  # the stage itself will say what is wrong with the name
        return revision_at_hub(name)
    return None


def _registered_files(env: str) -> Iterator[Path]:
    spec = registry.find_spec(env)
    arguments = dict(getattr(spec, "kwargs", {}))
    if inspect.isfunction(make := getattr(spec, "entry_point", None)):
        arguments = {
            n: p.default for n, p in inspect.signature(make).parameters.items()
        } | arguments
    for name in ("tasks", "data_dir", "corpus"):
        given = arguments.get(name)
        for place in given.values() if isinstance(given, dict) else [given]:
            if isinstance(place, str | os.PathLike) and Path(place).expanduser().exists():
                yield Path(place).expanduser().absolute()


def _values_of(settings: Any, keys: tuple[str, ...]) -> Iterator[str]:
    """The texts that any of `keys` has, at any depth. A key with a mapping is looked into."""
    for key, value in settings.items() if isinstance(settings, dict) else ():
        if isinstance(value, dict):
            yield from _values_of(value, keys) if key not in ("set", "env_kwargs") else ()
        elif key in keys:
            yield from texts_in(value)
