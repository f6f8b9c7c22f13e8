"""A pipeline's config: what all stages share, and the stages in order, with rounds unrolled."""

import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import yaml
from annotated_types import Interval, MinLen
from omegaconf import OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from envhub.components import to_config
from envhub.errors import ConfigError, describe
from envhub.integrations.settings.checking import Settings
from envhub.io.files import read_settings_file
from envhub.io.redaction import note_variables
from envhub.provenance import texts_in
from envhub.validation import check

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]

_Kind = Literal["rollout", "dataset", "sft", "dpo", "rl", "eval"]
_Name = Annotated[str, MinLen(1)]
_Rounds = Annotated[int, Interval(ge=1, le=100)]
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, RecursionError, yaml.YAMLError)


class StageConfig(NamedTuple):
    """A stage as the config has it. In a round, its name is `rounds/number/stage`."""

    name: str
    kind: str
    settings: dict[str, Any]
    round: int


class PipelineConfig(Settings):
    """The top-level keys of a pipeline's config."""

    folder: _Name = "runs/pipeline"
    model: _Name | None = None
    env: _Name | None = None
    env_kwargs: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)
    agent: dict[str, Any] = {}  # noqa: RUF012
    seed: Annotated[int, Interval(ge=0, le=2**31)] = 0
    retries: Annotated[int, Interval(ge=0, le=100)] = 1
    stages: dict[str, Any] = {}  # noqa: RUF012

    def entries(self) -> Iterator[StageConfig]:
        return _entries(self.stages, "stages", "", 0)


def read_config(source: ConfigSource, overrides: Sequence[str]) -> PipelineConfig:
    """The config in a file or a dict, with its KEY=VALUE overrides and interpolations resolved."""
    for word in overrides:
        if not re.match(r"[^=]+=", word):
            raise ConfigError(f"--set takes KEY=VALUE, not {word!r}")
        if not word.partition("=")[2]:
            raise ConfigError(f"--set {word[:-1]} has no value: give one, or write null")
    where = "the pipeline's config" if isinstance(source, Mapping) else os.fspath(source)
    try:
        loaded = _load(source)
        written = section(where, OmegaConf.to_container(loaded))
        note_variables([*texts_in(written), *overrides])
        merged = OmegaConf.merge(loaded, OmegaConf.from_dotlist(list(overrides)))
        values = OmegaConf.to_container(merged, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise ConfigError(f"{error.full_key} is required: add --set {error.full_key}=...") from None
    except ConfigError:
        raise
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"can't read {where} as text: save it as UTF-8") from error
    except (*_UNREADABLE, OmegaConfBaseException) as error:
        raise ConfigError(f"can't read {where}: {describe(error)}") from error
    return PipelineConfig(**section(where, values))


def section(name: str, value: object) -> dict[str, Any]:
    """A copy of a part of the config that must be a mapping with text keys."""
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise ConfigError(f"{name} must hold named keys, not {value!r:.60}")
    return dict(value)


def _load(source: ConfigSource) -> Any:
    if isinstance(source, Mapping):
        return OmegaConf.create(to_config(source))
    content = read_settings_file(Path(source).expanduser(), source)
    return OmegaConf.load(io.BytesIO(content))


def _entries(stages: object, key: str, prefix: str, round: int) -> Iterator[StageConfig]:
    present = {name: stage for name, stage in section(key, stages).items() if stage is not None}
    if not present:
        raise ConfigError(f"{key} is empty")
    for name, stage in present.items():
        if not re.fullmatch(r"\w[\w-]{0,99}", name) or name in ("previous", "base"):
            raise ConfigError(f"{key}: {name!r} can't name a stage: use letters, digits, _ and -")
        settings = section(f"{key}.{name}", stage)
        kind = settings.pop("run", name)
        check(f"{key}.{name}.run", kind, _Kind if prefix else Literal[_Kind, "rounds"])
        if kind != "rounds":
            yield StageConfig(prefix + name, kind, settings, round)
            continue
        if unknown := settings.keys() - {"count", "stages"}:
            raise ConfigError(f"{key}.{name} takes count and stages, not {min(unknown)!r}")
        check(f"{key}.{name}.count", settings.get("count"), _Rounds)
        inner = settings.get("stages")
        for number in range(1, settings["count"] + 1):
            yield from _entries(inner, f"{key}.{name}.stages", f"{name}/{number}/", number)
