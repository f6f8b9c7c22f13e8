"""Letting a model's saved settings stand in for the flags that were not given."""

import argparse
import sys
from collections.abc import Iterable

from envhub.agents import EnvPool
from envhub.agents.prompting.play_settings import OWN_TASKS, register_own_tasks
from envhub.cli.options import env_kwargs, open_pool, settings_in_force
from envhub.components import find
from envhub.errors import ConfigError
from envhub.integrations.saved_settings import SavedSettings, listed, saved_settings
from envhub.io.terminal import printable


def find_saved(options: argparse.Namespace, model: str | None) -> SavedSettings | None:
    """Only a local model has any."""
    if model is None or options.endpoint:
        return None
    return saved_settings(model, options.saved_settings)


def as_trained(options: argparse.Namespace, saved: SavedSettings | None) -> argparse.Namespace:
    """The options with `saved` behind them, and with its environment if they name none."""
    options = argparse.Namespace(**vars(options) | {"saved": saved})
    if saved and getattr(options, "env", "") in (None, OWN_TASKS):
        entry = saved.env()
        options.env = entry["env"]
        if entry.get("tasks"):
            register_own_tasks(entry["tasks"], entry.get("reward") and find(entry["reward"]))
    if getattr(options, "env", "") is None:
        raise ConfigError("name the environment: an id from `envhub list`, or module:id")
    return options


def tell_saved(options: argparse.Namespace) -> None:
    """Say which saved settings are followed, so that none is a surprise."""
    if settings := settings_in_force(options):
        model = printable(options.saved.model)
        print(f"As {model} was trained: {listed(settings)}", file=sys.stderr)


def open_for_scoring(options: argparse.Namespace, models: Iterable[SavedSettings]) -> EnvPool:
    """The pool of `--split`, or else of `test`.

    A file of tasks that names no split is played whole, unless one of `models` has learnt from it.
    """
    if options.split:
        return open_pool(options, options.env, options.split)
    try:
        envs = open_pool(options, options.env, "test")
    except ConfigError as error:  # a file of one row has no tenth
        return _only_if_unsplit(options, error)
    if not envs.is_unsplit:
        return envs
    kwargs = env_kwargs(options, options.env)
    for saved in models:
        if saved.has_learnt(options.env, kwargs, envs.tasks_sketch):
            note = f"{saved.model} has trained on these tasks, so only the test split is played."
            print(printable(note), file=sys.stderr)
            return envs
    envs.close()
    return open_pool(options, options.env, "all")


def _only_if_unsplit(options: argparse.Namespace, error: ConfigError) -> EnvPool:
    if "has no tasks" in str(error):
        envs = open_pool(options, options.env, "all")
        if envs.is_unsplit:
            return envs
        envs.close()
    raise error
