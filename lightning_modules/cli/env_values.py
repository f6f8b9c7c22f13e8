"""A config's values from environment variables, which are used but never stored or shown."""

import copy
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import yaml
from jsonargparse import _core
from jsonargparse._common import parser_context
from lightning.pytorch import Callback, Trainer
from omegaconf import OmegaConf

from envhub.io.redaction import note_variables, unresolved

Place = tuple[str | int, ...]

_VARIABLE = re.compile(r"\$\{\s*oc\.env\s*:\s*['\"]?(\w+)")
_RESOLVER = re.compile(r"(?<=\$\{)\s*oc\.env\s*:")
_ANCHORED = re.compile(r"\$\{ ([\w.\[\]]+) \}")
_CREDENTIAL = re.compile(r"key|token(?!s|iz)|secret|password|auth", re.IGNORECASE)


class EnvValues:
    """Knows which settings draw on `${oc.env:NAME}`, directly or through other settings."""

    def __init__(self) -> None:
        self._templates = dict[Place, str]()

    @contextmanager
    def watching(self, own_parser: Any) -> Iterator[None]:
        """Look at what this parser resolves. jsonargparse has no hook for that step."""
        resolve: Any = vars(_core)["omegaconf_apply"]

        def look_and_resolve(parser: Any, settings: Any) -> Any:
            if parser is not own_parser or "${" not in str(settings):
                return resolve(parser, settings)
            root = settings.get("subcommand")
            self._learn(_as_data(parser, settings), root)
            resolved = resolve(parser, settings)
            if not (self._templates and hasattr(parser, "print_config")):
                return resolved
            shown = _as_data(parser, resolved)
            shown = shown | {root: self.unresolve(shown[root])} if root else self.unresolve(shown)
            with parser_context(lenient_check=True):
                parser.validate(resolved)
                parser.print_config["skip_validation"] = True  # text may stand for a number
                return parser._apply_actions(shown)

        vars(_core)["omegaconf_apply"] = look_and_resolve
        try:
            yield
        finally:
            vars(_core)["omegaconf_apply"] = resolve

    def forget(self, *place: str) -> None:
        """The setting has been given another value since."""
        self._templates.pop(place, None)

    def unresolve(self, config: dict[str, Any], only_credentials: bool = False) -> dict[str, Any]:
        """A copy of the config in which those settings are as the user wrote them."""
        config = copy.deepcopy(config)
        for place, template in self._templates.items():
            if only_credentials and not _CREDENTIAL.search(f"{place[-1]} {template}"):
                continue
            try:
                parent: Any = config
                for key in place[:-1]:
                    parent = parent[key]
                if place[-1] in (parent if type(parent) is dict else range(len(parent))):
                    parent[place[-1]] = template
            except (LookupError, TypeError):  # a preflight has dropped it
                continue
        return config

    @contextmanager
    def hidden_in_messages(self) -> Iterator[None]:
        """In what is logged, and in the errors that leave the block, with their causes."""
        make = logging.getLogRecordFactory()

        def make_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
            record = make(*args, **kwargs)
            with suppress(TypeError, ValueError, LookupError):  # logging reports a malformed call
                if (text := unresolved(record.getMessage())) != record.getMessage():
                    record.msg = text
                    record.args = ()
            return record

        logging.setLogRecordFactory(make_record)
        try:
            yield
        except Exception as error:
            self._hide_in(error, set())
            raise
        finally:
            logging.setLogRecordFactory(make)

    def _hide_in(self, error: BaseException | None, seen: set[int]) -> None:
        if error is not None and id(error) not in seen:
            seen.add(id(error))
            error.args = unresolved(error.args)
            for name in ("message", "msg", "filename"):  # some print these, and not `args`
                if isinstance(text := getattr(error, name, None), str) and unresolved(text) != text:
                    setattr(error, name, unresolved(text))
            self._hide_in(error.__cause__, seen)
            self._hide_in(error.__context__, seen)

    def _learn(self, data: dict[str, Any], root: str | None) -> None:
        """Resolve each setting alone, and see if it asks for a variable."""
        asked = list[str]()

        def read(name: str, default: object = None) -> object:
            asked.append(name)
            note_variables([f"${{oc.env:{name}}}"])
            return os.environ.get(name, default if default is None else str(default))

        OmegaConf.register_resolver("envhub.env", read, replace=True)
        probe = OmegaConf.create(_probing(data))
        for place, template in _interpolations(data, ()):
            asked.clear()
            try:
                node: Any = probe
                for key in place:
                    node = node[key]
                if OmegaConf.is_config(node):
                    OmegaConf.to_container(node, resolve=True)
            except Exception:  # the parser says what is wrong with it
                continue
            if asked:
                own = place[1:] if root else place
                self._templates[own] = _relative(template, len(own), root)


class HideHyperparameters(Callback):
    """Unresolves what a subclass gives `save_hyperparameters`, for checkpoints and loggers.

    Args:
        config: The run's, as it was resolved.
    """

    def __init__(self, values: EnvValues, config: dict[str, Any]) -> None:
        self._values = values
        self._config = config

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        stored = self._values.unresolve(self._config)
        for section, owner in (("model", pl_module), ("data", vars(trainer)["datamodule"])):
            resolved, written = (c[section].get("init_args", {}) for c in (self._config, stored))
            for saved in filter(None, map(vars(owner).get, ("_hparams", "_hparams_initial"))):
                for key, value in [*saved.items()]:
                    is_hidden = written.get(key) != resolved.get(key)
                    saved[key] = written[key] if is_hidden else unresolved(value)


@contextmanager
def unset_variables_as_text(config: str) -> Iterator[None]:
    """For a command that calls no service: a variable that is not set stands for itself."""
    names = {*_VARIABLE.findall(config)} - {*os.environ}
    names -= {*re.findall(r"oc\.env\s*:\s*(\w+)\s*,", config)}  # these have defaults
    os.environ.update({name: f"${{oc.env:{name}}}" for name in names})
    try:
        yield
    finally:
        for name in names:
            del os.environ[name]


def _as_data(parser: Any, settings: Any) -> Any:
    text = parser.dump(settings, skip_validation=True, skip_unset=False, skip_link_targets=False)
    return yaml.safe_load(text)


def _probing(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _probing(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_probing, value)]
    return _RESOLVER.sub("envhub.env:", value) if isinstance(value, str) else value


def _interpolations(value: Any, place: Place) -> Iterator[tuple[Place, str]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _interpolations(item, (*place, key))
    elif isinstance(value, str) and "${" in value:
        yield place, value


def _relative(template: str, depth: int, root: str | None) -> str:
    """The command line's `${ fit.key }` would not resolve under another command."""
    return _ANCHORED.sub(lambda m: f"${{{'.' * depth}{m[1].removeprefix(f'{root}.')}}}", template)
