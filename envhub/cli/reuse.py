"""All that stored results depend on. They are reused only while none of it changes."""

import argparse
import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from envhub import __version__
from envhub.cli.checkpoints import Checkpoint
from envhub.cli.options import env_kwargs, settings_in_force
from envhub.io.files import stamp_of
from envhub.io.redaction import unresolved
from envhub.provenance import texts_in, user_code_digest

# Any other flag may change an episode, and so keeps results apart.
_WITHOUT_EFFECT = (
    *("run", "report", "devices", "output", "json", "checkpoints", "model", "player", "endpoint"),
    *("env", "saved", "saved_settings", "api_key_env", "tasks", "task", "concurrency", "retries"),
    *("isolation", "max_workers", "step_timeout", "resume", "max_faults"),
)
_SECRET = re.compile(
    r"((?:key|token|secret|password|authorization)['\"]?\s*[=:]).*|(://)[^/\s]*(?=@)", re.I | re.S
)
_WORD = re.compile(r"[\w./:-]+")


def flags_in_effect(options: argparse.Namespace) -> dict[str, Any]:
    """The flags that may change an episode, with their values."""
    return {
        f"--{name.replace('_', '-')}": value
        for name, value in vars(options).items()
        if name not in _WITHOUT_EFFECT and value not in (None, [])
    }


def public(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Reports get passed around, so they leave out what looks like a key or a password."""

    def masked(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(masked, value)]
        return _SECRET.sub(r"\1\2...", value) if isinstance(value, str) else value

    shown = unresolved(dict(flags))
    return {flag: value if "prompt" in flag else masked(value) for flag, value in shown.items()}


def digest_of(
    options: argparse.Namespace, checkpoint: Checkpoint, tasks: object, finished: int
) -> str:
    """The name of a checkpoint's results.

    Args:
        finished: How many evaluations have ended in the folder. Nothing shows whether the weights
            behind an endpoint have changed, so their results serve only one evaluation.
    """
    who = checkpoint.weights or (checkpoint.model, options.player, options.endpoint)
    number = finished if has_unknown_weights(options) else None
    return _digest(options, __version__, tasks, _data_stamps(options), who, number)


def job_of(options: argparse.Namespace, tasks: object) -> str:
    """What tells the episodes of a collection from those of any other command."""
    folder = Path(options.model or "").expanduser()
    is_here = options.model and not options.endpoint and os.path.isdir(folder)  # noqa: PTH112
    model = stamp_of(sorted(folder.glob("*.safetensors"))) if is_here else options.model
    return _digest(options, tasks, model, options.player, options.endpoint)


def _digest(options: argparse.Namespace, *more: object) -> str:
    flags = flags_in_effect(options)
    saved = settings_in_force(options)
    own_tasks = options.saved.settings.entries_of(options.env) if options.saved else []
    texts = texts_in([options.env, flags, saved, [entry.get("reward") for entry in own_tasks]])
    code = user_code_digest(word for text in texts for word in _WORD.findall(text))
    facts = options.env, sorted(flags.items()), saved, code, *more
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def has_unknown_weights(options: argparse.Namespace) -> bool:
    """Whether the player or an opponent is behind an endpoint, and no version names its weights."""
    has_endpoint = options.endpoint or any("://" in word for word in options.workflow or ())
    return bool(has_endpoint and not options.endpoint_version)


def _data_stamps(options: argparse.Namespace) -> list[str]:
    """Of the files that the environment's arguments name: a task keeps its id when it is edited."""
    stamps = []
    own = Path(options.report).expanduser().resolve()
    for name, given in env_kwargs(options, options.env).items():
        takes_folders = name.endswith("_dir") or name in ("tasks", "corpus")
        for path in map(os.path.expanduser, texts_in(given)):
            if os.path.isfile(path) or (takes_folders and os.path.isdir(path)):  # noqa: PTH112, PTH113
                found = Path(path).resolve()
                files = sorted(found.rglob("*")) if found.is_dir() else [found]
                stamps.append(stamp_of(f for f in files if f.is_file() and own not in f.parents))
    return stamps
