"""Corrections to how jsonargparse applies an override. It has no setting for any of them."""

import json
from copy import deepcopy
from functools import cache, wraps
from typing import Any

import jsonargparse
from jsonargparse import _core, _typehints

from envhub.agents.scoring.rewards import Reward

# Lists for which null stands for something other than an empty list.
_USUAL_REWARDS = [{"class_path": "envhub.agents.EnvReward"}]
_UNLISTED = {
    ("modules", list[str] | None): "every linear layer",
    ("val_split", str | list[str] | None): "the data module's splits",
}


@cache
def correct_overrides() -> None:
    if jsonargparse.__version__.startswith("4."):
        _discard_settings_on_class_change()
    _keep_nested_nulls()
    _append_to_defaults()
    _append_within_a_file()


def _discard_settings_on_class_change() -> None:
    """Version 4 carries over settings of the same name, so GSPO would get PPO's clip range."""
    stock: Any = _typehints.discard_prior_init_args

    def discard(parser_or_action: Any, prev_val: Any, value: Any, mode: Any = None) -> None:
        if mode is None and prev_val and prev_val["class_path"] not in (None, value["class_path"]):
            mode = "discard"
        stock(parser_or_action, prev_val, value, mode)

    _typehints.discard_prior_init_args = discard


def _keep_nested_nulls() -> None:
    """It passes a nested value on as Python prints it, so `null` would become the text "None"."""
    stock: Any = _typehints.adapt_class_type

    def adapt(value: Any, *args: Any, **kwargs: Any) -> Any:
        given = value.get("init_args") if isinstance(value, jsonargparse.Namespace) else None
        if isinstance(given, tuple) and isinstance(given[1], list | dict | None):
            text = json.dumps(given[1], ensure_ascii=False, default=str)
            value["init_args"] = given._replace(val=text)  # type: ignore[attr-defined]
        return stock(value, *args, **kwargs)

    _typehints.adapt_class_type = adapt


def _append_to_defaults() -> None:
    """Inside a class's settings, `key+` starts from an empty list, and so drops the default."""
    stock: Any = _typehints.ActionTypeHint._check_type

    @wraps(stock)
    def check(action: Any, value: Any, append: bool = False, cfg: Any = None, **kwargs: Any) -> Any:
        if append and (cfg is None or cfg.get(action.dest) is None):
            is_null = cfg is not None and action.dest in cfg
            start = (
                _meaning_of_null(action) if is_null or action.default is None else action.default
            )
            cfg = cfg.clone() if cfg else jsonargparse.Namespace()
            cfg[action.dest] = start and stock(action, deepcopy(start), **kwargs)
        return stock(action, value, append=append, cfg=cfg, **kwargs)

    _typehints.ActionTypeHint._check_type = check  # type: ignore[assignment, method-assign]


def _meaning_of_null(action: Any) -> list[Any] | None:
    if action._typehint == list[Reward] | None:
        return _USUAL_REWARDS
    for (key, kind), meaning in _UNLISTED.items():
        if action.dest.rpartition(".")[2] == key and action._typehint == kind:
            raise TypeError(
                f"{key}+ has no list to add to, as the default is {meaning}: give {key} in full"
            )
    return None


def _append_within_a_file() -> None:
    """Where one mapping has both `key` and `key+`, the second replaces the first."""
    stock: Any = _core.ArgumentParser._apply_actions

    def apply(parser: Any, cfg: Any, *args: Any, **kwargs: Any) -> Any:
        for action in parser._actions:
            if f"--{action.dest}+" in action.option_strings:
                _join_lists(cfg, action.dest)
        return stock(parser, cfg, *args, **kwargs)

    _core.ArgumentParser._apply_actions = apply  # type: ignore[assignment, method-assign]


def _join_lists(settings: Any, path: str) -> None:
    if isinstance(settings, jsonargparse.Namespace):
        settings = vars(settings)
    if not isinstance(settings, dict):
        return
    key, _, rest = path.partition(".")
    if rest:
        _join_lists(settings.get(key), rest)
    elif key in settings and f"{key}+" in settings and (first := settings.pop(key)) is not None:
        settings[key] = _listed(first) + _listed(settings.pop(f"{key}+"))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
