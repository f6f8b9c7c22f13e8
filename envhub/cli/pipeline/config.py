"""A pipeline's file: what all stages share, and the stages in order, with rounds unrolled."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from envhub.errors import ConfigError, check_choice, check_count, describe, suggestion
from envhub.io.redaction import note_variables
from envhub.io.yaml_text import load_yaml

KINDS = ("rollout", "dataset", "sft", "dpo", "rl", "eval")
_MAX_BYTES = 1 << 20
_MAX_ROUNDS = 100


class StageConfig(NamedTuple):
    """A stage as the file has it. In a round, its name is `rounds/number/stage`."""

    name: str
    kind: str
    settings: dict[str, Any]
    round: int


@dataclass(frozen=True, kw_only=True)
class PipelineConfig:
    folder: str = "runs/pipeline"
    model: str | None = None
    env: str | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    agent: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    retries: int = 1
    stages: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_count("seed", self.seed, 0, 2**31)
        check_count("retries", self.retries, 0, 100)
        for name in ("folder", "model", "env"):
            if not isinstance(value := getattr(self, name), str | None) or value == "":
                raise ConfigError(f"{name} must be text, not {value!r:.60}")
        for name in ("env_kwargs", "agent"):
            section(name, getattr(self, name))

    def entries(self) -> Iterator[StageConfig]:
        return _entries(self.stages, "stages", "", 0)


def read_config(path: Path, overrides: Sequence[str]) -> PipelineConfig:
    if wrong := [word for word in overrides if not re.match(r"[^=]+=", word)]:
        raise ConfigError(f"--set takes KEY=VALUE, not {wrong[0]!r}")
    if empty := [word[:-1] for word in overrides if not word.partition("=")[2]]:
        raise ConfigError(f"--set {empty[0]} has no value: give one, or write null")
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise ConfigError(f"{path} is over the limit of 1 MiB")
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        section(str(path), load_yaml(text))
        merged = OmegaConf.merge(OmegaConf.create(text), OmegaConf.from_dotlist([*overrides]))
        note_variables([text, *overrides])
        given: Any = OmegaConf.to_container(merged, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise ConfigError(f"{error.full_key} is required: add --set {error.full_key}=...") from None
    except (
        OSError,
        ValueError,
        TypeError,
        RecursionError,
        yaml.YAMLError,
        OmegaConfBaseException,
    ) as error:
        if isinstance(error, ConfigError):
            raise
        raise ConfigError(f"can't read {path}: {describe(error)}") from error
    known = [key.name for key in fields(PipelineConfig)]
    for key in given.keys() - known:
        raise ConfigError(f"{path} has the unknown key {key!r}.{suggestion(str(key), known)}")
    return PipelineConfig(**{key: value for key, value in given.items() if value is not None})


def section(name: str, value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise ConfigError(f"{name} must hold named keys, not {value!r:.60}")
    return dict(value)


def _entries(stages: object, key: str, prefix: str, number: int) -> Iterator[StageConfig]:
    given = {name: stage for name, stage in section(key, stages).items() if stage is not None}
    if not given:
        raise ConfigError(f"{key} is empty")
    for name, stage in given.items():
        if not re.fullmatch(r"\w[\w-]{0,99}", name) or name in ("previous", "base"):
            raise ConfigError(f"{key}: {name!r} can't name a stage: use letters, digits, _ and -")
        settings = section(f"{key}.{name}", stage)
        kind = settings.pop("run", name)
        check_choice(f"{key}.{name}.run", kind, KINDS if prefix else (*KINDS, "rounds"))
        if kind != "rounds":
            yield StageConfig(prefix + name, kind, settings, number)
            continue
        for extra in settings.keys() - {"count", "stages"}:
            raise ConfigError(f"{key}.{name} takes count and stages, not {extra!r}")
        check_count(f"{key}.{name}.count", settings.get("count"), 1, _MAX_ROUNDS)
        for own in range(1, settings["count"] + 1):
            yield from _entries(
                settings.get("stages"), f"{key}.{name}.stages", f"{name}/{own}/", own
            )
