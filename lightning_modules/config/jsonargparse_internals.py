"""The private parts of jsonargparse that we replace, since it has no setting or hook for them.

Each is replaced only inside a `with` block. pyproject.toml bounds the version for this module.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import reduce, wraps
from operator import getitem
from typing import Any

import yaml
from jsonargparse import (
    ArgumentParser,
    Namespace,
    _actions,
    _common,
    _core,
    _typehints,
    set_parsing_settings,
)

from envhub.agents import Reward
from envhub.lightning_modules.algorithms.teacher import Teacher

_DEFAULT_REWARDS = [{"class_path": "envhub.agents.EnvReward"}]
_NULL_IS_NO_LIST = {
    ("modules", list[str] | None): "every linear layer",
    ("val_split", str | list[str] | None): "the data module's splits",
}


@contextmanager
def corrected_overrides() -> Iterator[None]:
    """Make overrides work as the manual describes, for parsers that are used in the block."""
    corrections: list[tuple[Any, str, Callable[..., Any]]] = [
        (_typehints, "discard_prior_init_args", _discard_settings_on_class_change),
        (_typehints, "adapt_class_type", _keep_nested_nulls),
        (_typehints.ActionTypeHint, "_check_type", _append_to_defaults),
        (_typehints.ActionTypeHint, "_check_type", _name_the_teacher),
        (ArgumentParser, "_apply_actions", _append_within_a_file),
        (_actions, "merge_config", _merge_mappings_of_files),
    ]
    with ExitStack() as stack:
        for owner, name, correction in corrections:
            stack.enter_context(_replaced(owner, name, correction))
        before = _common.get_parsing_setting("omegaconf_absolute_to_relative_paths")
        stack.callback(set_parsing_settings, omegaconf_absolute_to_relative_paths=before)
        set_parsing_settings(omegaconf_absolute_to_relative_paths=True)
        yield


@contextmanager
def watching_interpolation(
    watched: ArgumentParser,
    before: Callable[[dict[str, Any]], None],
    for_printing: Callable[[dict[str, Any]], dict[str, Any]],
) -> Iterator[None]:
    """Hook into the step in which a parser resolves `${...}`.

    Args:
        watched: The parser.
        before: Is shown the config before that step.
        for_printing: Turns the resolved config into the one that `--print_config` prints.
    """

    def hook(stock: Any, parser: Any, settings: Namespace) -> Any:
        if parser is not watched or "${" not in str(settings):
            return stock(parser, settings)
        before(_as_data(parser, settings))
        resolved = stock(parser, settings)
        if not hasattr(parser, "print_config"):
            return resolved
        config = _as_data(parser, resolved)
        if (printed := for_printing(config)) == config:
            return resolved
        with _common.parser_context(lenient_check=True):
            parser.validate(resolved)
            parser.print_config["skip_validation"] = True  # text may stand for a number
            return parser._apply_actions(printed)

    with _replaced(_core, "omegaconf_apply", hook):
        yield


@contextmanager
def _replaced(owner: Any, name: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """Replace a function with one that takes the original as its first argument."""
    stock = getattr(owner, name)
    setattr(owner, name, wraps(stock)(lambda *args, **kwargs: replacement(stock, *args, **kwargs)))
    try:
        yield
    finally:
        setattr(owner, name, stock)


def _as_data(parser: ArgumentParser, settings: Namespace) -> Any:
    text = parser.dump(settings, skip_validation=True, skip_unset=False, skip_link_targets=False)
    return yaml.safe_load(text)


def _discard_settings_on_class_change(
    stock: Any, parser_or_action: Any, prev_val: Any, value: Any, mode: Any = None
) -> None:
    """Drop the old class's settings, or GSPO would keep PPO's clip range, which has its name."""
    if mode is None and prev_val and prev_val["class_path"] not in (None, value["class_path"]):
        mode = "discard"
    stock(parser_or_action, prev_val, value, mode)


def _keep_nested_nulls(stock: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
    """Pass a nested value on as JSON. As Python prints it, `null` would become the text "None"."""
    nested: Any = value.get("init_args") if isinstance(value, Namespace) else None
    if isinstance(nested, tuple) and isinstance(nested[1], list | dict | None):
        text = json.dumps(nested[1], ensure_ascii=False, default=str)
        value["init_args"] = nested._replace(val=text)  # type: ignore[attr-defined]
    return stock(value, *args, **kwargs)


def _append_to_defaults(
    stock: Any, action: Any, value: Any, append: bool = False, cfg: Any = None, **kwargs: Any
) -> Any:
    """Make `key+` start from the default. In a class's settings it would start from nothing."""
    if append and (cfg is None or cfg.get(action.dest) is None):
        is_null = action.default is None or (cfg is not None and action.dest in cfg)
        start = _meaning_of_null(action) if is_null else action.default
        cfg = cfg.clone() if cfg else Namespace()
        cfg[action.dest] = stock(action, deepcopy(start), **kwargs) if start else start
    return stock(action, value, append=append, cfg=cfg, **kwargs)


def _name_the_teacher(stock: Any, action: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
    """Spell out `teacher: NAME`, or the name and the other settings would replace each other."""
    if action._typehint == Teacher | str | None and isinstance(value, str):
        is_name = value not in ("null", "???") and not value.startswith("{")
        value = Teacher.settings_for(value) if is_name else value
    return stock(action, value, *args, **kwargs)


def _meaning_of_null(action: Any) -> list[Any] | None:
    """The list that null stands for in a setting, if it is not simply the empty list."""
    if action._typehint == list[Reward] | None:
        return _DEFAULT_REWARDS
    for (key, annotation), meaning in _NULL_IS_NO_LIST.items():
        if action.dest.rpartition(".")[2] == key and action._typehint == annotation:
            raise TypeError(
                f"{key}+ has no list to add to, as the default is {meaning}: give {key} in full"
            )
    return None


def _append_within_a_file(stock: Any, parser: Any, cfg: Any, *args: Any, **kwargs: Any) -> Any:
    """Join `key` and `key+` where one mapping has both. The second would replace the first."""
    for action in parser._actions:
        if f"--{action.dest}+" in action.option_strings:
            _join_lists(cfg, action.dest)
    return stock(parser, cfg, *args, **kwargs)


def _join_lists(settings: Any, path: str) -> None:
    if isinstance(settings, Namespace):
        settings = vars(settings)
    if not isinstance(settings, dict):
        return
    key, _, rest = path.partition(".")
    if rest:
        _join_lists(settings.get(key), rest)
    elif key in settings and f"{key}+" in settings:
        first = settings.pop(key)
        if first is not None:
            settings[key] = _as_list(first) + _as_list(settings.pop(f"{key}+"))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _merge_mappings_of_files(stock: Any, parser: Any, later: Any, earlier: Any) -> Any:
    """Let a file change some keys of a mapping such as `env_kwargs`. It would drop the others."""
    merged = stock(parser, later, earlier)
    combined = _combined(earlier.as_dict(), later.as_dict())
    for key, value in later.items():
        if isinstance(value, dict) and earlier.get(key):
            merged[key] = reduce(getitem, key.split("."), combined)
    return merged


def _combined(earlier: Any, later: Any) -> Any:
    """`later` with the other keys of `earlier`, unless the class or the environment changes."""
    if not (isinstance(earlier, dict) and isinstance(later, dict) and later):
        return later
    owners = {"class_path", "env"} & later.keys()
    if any(earlier.get(key) not in (None, later[key]) for key in owners):
        return later
    return earlier | {key: _combined(earlier.get(key), value) for key, value in later.items()}
