"""The arguments of `fit`, sorted into command-line flags and objects that no flag can hold."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import yaml
from lightning.pytorch import LightningDataModule, LightningModule

from envhub.errors import ConfigError, suggestion
from envhub.io.shipped_configs import shipped_configs

Config = str | os.PathLike[str] | Mapping[str, Any] | None
Overrides = Mapping[str, Any] | Sequence[str]


@dataclass
class Sources:
    """Everything that a run's settings come from.

    Attributes:
        flags: Command-line flags. A later one overrides an earlier one.
        modules: The objects that replace the config's `model` or `data` section, by that key.
        trainer: The Trainer's arguments that are objects, such as callbacks and loggers.
    """

    flags: list[str]
    modules: dict[str, Any] = field(default_factory=dict)
    trainer: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, config: Config, overrides: Overrides, settings: Mapping[str, Any]) -> Self:
        """Sort the arguments of `fit`."""
        sources = cls([] if config is None else [f"--config={_config_argument(config)}"])
        if isinstance(overrides, Mapping):
            sources._add(overrides)
        elif not isinstance(overrides, str) and isinstance(overrides, Sequence):
            sources.flags += overrides
        else:
            raise ConfigError(f"overrides must be a dict or a list of flags, not {overrides!r:.80}")
        sources._add(settings)
        for flag in sources.flags:
            if (match := re.match(r"--(model|data)\.[^=]*", flag)) and match[1] in sources.modules:
                raise ConfigError(
                    f"{match[0][2:]} can't be overridden, because {match[1]} is an object: pass "
                    "the setting to its constructor"
                )
        return sources

    def _add(self, settings: Mapping[str, Any]) -> None:
        for key, value in settings.items():
            if key == "trainer" and isinstance(value, Mapping):
                self._add({f"trainer.{name}": item for name, item in value.items()})
            elif key in ("model", "data") and isinstance(
                value, LightningModule | LightningDataModule
            ):
                self.modules[key] = value
            else:
                try:
                    self.flags.append(f"--{key}={_as_text(key, value)}")
                except ConfigError:
                    if not re.fullmatch(r"trainer\.\w+", key):
                        raise
                    self.trainer[key.removeprefix("trainer.")] = value


def _config_argument(config: object) -> str:
    """The value of `--config`: a path, or a whole config as YAML."""
    if isinstance(config, Mapping):
        return _as_text("config", config)
    if not isinstance(config, str | os.PathLike):
        raise ConfigError(
            f"config must be a path, a name or a dict, not a {type(config).__name__}. Pass objects "
            "by keyword, as in fit(model=..., data=...)"
        )
    path = Path(config).expanduser()
    if path.is_file():
        return str(path)
    shipped = shipped_configs()
    if config not in shipped:
        hint = suggestion(str(config), sorted(shipped))
        raise ConfigError(f"{config} is neither a file nor the name of a shipped config.{hint}")
    return str(shipped[str(config)])


def _as_text(key: str, value: object) -> str:
    """A value as the command line would have it."""
    plain = _as_plain(key, value)
    if isinstance(plain, str):
        return plain
    # Inside a list, so that a lone number gets no end-of-document marker.
    text = yaml.safe_dump([plain], default_flow_style=True, sort_keys=False, width=math.inf)
    return text.strip()[1:-1]


def _as_plain(key: str, value: object) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {name: _as_plain(f"{key}.{name}", item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_plain(key, item) for item in value]
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise ConfigError(
        f"{key} must be plain data, not a {type(value).__name__} object. Give its class_path, or "
        "pass objects as fit(model=RLModule(...), data=TaskDataModule(...), trainer={...})"
    )
