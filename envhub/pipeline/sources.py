"""What a stage depends on, beyond the files that its settings name."""

import inspect
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from envhub import registry
from envhub.comparison.checkpoints import revision_at_hub
from envhub.errors import EnvHubError
from envhub.pipeline.stages import Stage
from envhub.provenance import texts_in, user_files

_MODEL_KEYS = ("policy", "model", "checkpoints", "reference")


def code_and_data(settings: dict[str, Any]) -> list[Path]:
    """The user's modules with all that they import and read, and the tasks that they register."""
    envs = _values_of(settings, ("env",))
    registered = (path for env in envs if ":" in env for path in _registered_files(env))
    return sorted({*user_files(list(texts_in(settings))), *registered})


def hub_revisions(stage: Stage) -> dict[str, str]:
    """The revision of each of a stage's models at the Hugging Face Hub, where it can be found."""
    if stage.settings.get("endpoint"):
        return {}
    names = {text.rpartition("=")[2] for text in _values_of(stage.settings, _MODEL_KEYS)}
    names = {name for name in names if not os.path.exists(os.path.expanduser(name))}  # noqa: PTH110, PTH111
    revisions = {name: _revision(name) for name in names - {"policy"}}
    return {name: revision for name, revision in revisions.items() if revision}


@cache
def _revision(name: str) -> str | None:
    try:
        return revision_at_hub(name)
    except EnvHubError:  # the stage itself will say what is wrong with the name
        return None


def _registered_files(env: str) -> Iterator[Path]:
    spec = registry.find_spec(env)
    arguments = dict(getattr(spec, "kwargs", {}))
    make = getattr(spec, "entry_point", None)
    if inspect.isfunction(make):
        defaults = {name: p.default for name, p in inspect.signature(make).parameters.items()}
        arguments = defaults | arguments
    for name in ("tasks", "data_dir", "corpus"):
        value = arguments.get(name)
        for place in value.values() if isinstance(value, dict) else [value]:
            if isinstance(place, str | os.PathLike) and Path(place).expanduser().exists():
                yield Path(place).expanduser().absolute()


def _values_of(settings: dict[str, Any], keys: tuple[str, ...]) -> Iterator[str]:
    """The texts that any of `keys` has, at any depth. A key with a mapping is looked into."""
    for key, value in settings.items():
        if isinstance(value, dict):
            if key not in ("set", "env_kwargs"):
                yield from _values_of(value, keys)
        elif key in keys:
            yield from texts_in(value)
