"""A config's values from environment variables, which are used but never stored or shown."""

import copy
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from operator import getitem
from typing import Any

from lightning.pytorch import Callback
from omegaconf import OmegaConf

from envhub.io.redaction import note_variables, unresolved
from envhub.lightning_modules.lightning_internals import saved_hyperparameters

KeyPath = tuple[str | int, ...]

_PROBE = "envhub.env"
_VARIABLE = re.compile(r"\$\{\s*oc\.env\s*:\s*['\"]?(\w+)")
_WITH_DEFAULT = re.compile(r"oc\.env\s*:\s*(\w+)\s*,")
_RESOLVER = re.compile(r"(?<=\$\{)\s*oc\.env\s*:")
_ANCHORED = re.compile(r"\$\{ ([\w.\[\]]+) \}")
_CREDENTIAL = re.compile(r"key|token(?!s|iz)|secret|password|auth", re.IGNORECASE)


class EnvValues:
    """Tracks which settings use `${oc.env:NAME}`, directly or through other settings."""

    def __init__(self) -> None:
        self._templates = dict[KeyPath, str]()

    def scan(self, config: dict[str, Any]) -> None:
        """Resolve each setting of an unresolved config alone, to see if it reads a variable."""
        variables = list[str]()

        def read(name: str, default: object = None) -> object:
            variables.append(name)
            note_variables([f"${{oc.env:{name}}}"])
            return os.environ.get(name, default if default is None else str(default))

        probe = OmegaConf.create(_with_probes(config))
        OmegaConf.register_resolver(_PROBE, read, replace=True)
        for path, template in _interpolations(config, ()):
            variables.clear()
            with suppress(Exception):  # the parser says what is wrong with it
                node = _select(probe, path)
                if OmegaConf.is_config(node):
                    OmegaConf.to_container(node, resolve=True)
                if variables:  # a flag's `${ key }` is stored in the form that a file's has
                    self._templates[path] = _ANCHORED.sub(rf"${{{'.' * len(path)}\1}}", template)
        OmegaConf.clear_resolver(_PROBE)

    def forget(self, *path: str) -> None:
        """Stop tracking a setting, and all below it, because it has been replaced."""
        self._templates = {at: t for at, t in self._templates.items() if at[: len(path)] != path}

    def unresolve(self, config: dict[str, Any], only_credentials: bool = False) -> dict[str, Any]:
        """A copy of the config in which the tracked settings are as the user wrote them."""
        config = copy.deepcopy(config)
        for path, template in self._templates.items():
            if only_credentials and not _CREDENTIAL.search(f"{path[-1]} {template}"):
                continue
            with suppress(LookupError, TypeError):  # a preflight drops some settings
                _select(config, path)
                _select(config, path[:-1])[path[-1]] = template
        return config


class HideHyperparameters(Callback):
    """Hides variables' values in what a subclass passes to `save_hyperparameters`.

    Args:
        config: The run's config, resolved.
        stored: The same config as it is stored, unresolved.
    """

    def __init__(self, config: dict[str, Any], stored: dict[str, Any]) -> None:
        self._config = config
        self._stored = stored

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        for section, owner in (("model", pl_module), ("data", trainer.datamodule)):
            resolved = self._config[section].get("init_args", {})
            stored = self._stored[section].get("init_args", {})
            for saved in saved_hyperparameters(owner):
                for key, value in [*saved.items()]:
                    is_hidden = stored.get(key) != resolved.get(key)
                    saved[key] = stored.get(key) if is_hidden else unresolved(value)


@contextmanager
def hidden_in_messages() -> Iterator[None]:
    """Hide variables' values in log messages, and in the errors that leave the block."""
    stock_factory = logging.getLogRecordFactory()

    def make_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = stock_factory(*args, **kwargs)
        with suppress(TypeError, ValueError, LookupError):  # logging reports a malformed call
            text = unresolved(record.getMessage())
            if text != record.getMessage():
                record.msg = text
                record.args = ()
        return record

    logging.setLogRecordFactory(make_record)
    try:
        yield
    except Exception as error:
        _hide_in(error, set())
        raise
    finally:
        logging.setLogRecordFactory(stock_factory)


@contextmanager
def unset_variables_as_text(config: str) -> Iterator[None]:
    """Let each variable that is not set stand for itself, for a command that calls no service."""
    names = {*_VARIABLE.findall(config)} - {*_WITH_DEFAULT.findall(config), *os.environ}
    os.environ.update({name: f"${{oc.env:{name}}}" for name in names})
    try:
        yield
    finally:
        for name in names:
            del os.environ[name]


def _hide_in(error: BaseException | None, seen: set[int]) -> None:
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    error.args = unresolved(error.args)
    for name in ("message", "msg", "filename"):  # some errors print these, and not `args`
        text = getattr(error, name, None)
        if isinstance(text, str) and unresolved(text) != text:
            setattr(error, name, unresolved(text))
    for link in ("__cause__", "__context__"):
        earlier = getattr(error, link)
        _hide_in(earlier, seen)
        if unresolved(str(earlier)) != str(earlier):  # its text can't be changed, as pydantic's
            setattr(error, link, None)


def _select(config: Any, path: KeyPath) -> Any:
    return reduce(getitem, path, config)


def _with_probes(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_probes(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_probes(item) for item in value]
    return _RESOLVER.sub(f"{_PROBE}:", value) if isinstance(value, str) else value


def _interpolations(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _interpolations(item, (*path, key))
    elif isinstance(value, str) and "${" in value:
        yield path, value
