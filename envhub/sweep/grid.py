"""From what the user asks to compare to named settings, each a list of changes to one config."""

import itertools
import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import yaml

from envhub.components import to_config
from envhub.errors import ConfigError
from envhub.io.redaction import storable
from envhub.io.yaml_text import load_yaml

Config = str | os.PathLike[str] | Mapping[str, Any]
Changes = Mapping[str, Any] | str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
Vary = Mapping[str, Sequence[Any]] | Sequence[str]

MAX_SETTINGS = 256
_KEY = re.compile(r"[A-Za-z_][^\s=/]*(?==)")
_OWN_KEYS = {
    "seed_everything": "choose the seeds with --seeds and --first-seed",
    "trainer.default_root_dir": "each run has a folder of its own in --output",
    "ckpt_path": "each run resumes from its own checkpoint. To start from a model, set its policy",
    "print_config": "use --dry-run, or `envhub fit --print_config`",
}
# A quote counts only where a YAML scalar starts, so that "it's" is a word.
_TOKEN = re.compile(r"""(?<![^\s,\[{:])("(?:[^"\\]|\\.)*"|'(?:[^']|'')*')|.""", re.DOTALL)


class Change(NamedTuple):
    """A flag of `fit`: a dotted key, and its value as the command line has it."""

    key: str
    text: str

    @property
    def path(self) -> tuple[str, ...]:
        return tuple(part for part in self.key.split(".") if part != "init_args")


class Setting(NamedTuple):
    """One cell of the grid. Its `configs` apply in order, and then its `changes`."""

    name: str
    configs: tuple[Config, ...] = ()
    changes: tuple[Change, ...] = ()

    @property
    def flags(self) -> list[str]:
        return [f"--{key}={text}" for key, text in self.changes]


def grid_of(
    config: Config | Sequence[Config] | None,
    overrides: Mapping[str, Any] | Sequence[str],
    vary: Vary,
    settings: Mapping[str, Changes],
) -> list[Setting]:
    """Every named setting with every combination of the varied values."""
    is_one = isinstance(config, str | os.PathLike | Mapping)
    configs: Any = [config] if is_one else config or ()
    shared = Setting("", tuple(configs), tuple(_overrides(overrides)))
    named = [_named(name, changes) for name, changes in settings.items()]
    axes = _axes(vary)
    _check_keys([shared, *named], [axis[0] for axis in axes])
    if (count := math.prod(map(len, axes)) * max(len(named), 1)) > MAX_SETTINGS:
        raise ConfigError(f"the grid has {count:,} settings, and the limit is {MAX_SETTINGS}")
    grid = [_joined(shared, *parts) for parts in itertools.product(*filter(None, [named]), *axes)]
    if not all(setting.configs for setting in grid):
        raise ConfigError("a sweep needs a config: add --config FILE")
    for name, count in Counter(setting.name for setting in grid).items():
        if count > 1:
            raise ConfigError(f"the grid has {name} {count} times: give each value once")
    return grid


def split_values(text: str) -> list[str]:
    """The parts of a text between the commas that are outside brackets, braces and quotes."""
    parts = [""]
    depth = 0
    for token in (match[0] for match in _TOKEN.finditer(text)):
        depth += (token in "[{") - (token in "]}")
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token
    if depth:
        raise ConfigError(f"the brackets in {text!r:.200} don't match: put that value in quotes")
    if not all(part.strip() for part in parts):
        raise ConfigError(f'{text!r:.200} has an empty value: for an empty text, write ""')
    return [_unquoted(part.strip()) for part in parts]


def _unquoted(text: str) -> str:
    if text[0] not in "\"'":
        return text
    try:
        return str(load_yaml(text))
    except yaml.YAMLError:
        raise ConfigError(f"the quotes in {text!r:.200} don't enclose one YAML text") from None


def _as_text(value: object) -> str:
    plain = to_config(value.item() if hasattr(value, "item") else value)  # as numpy's numbers have
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def _overrides(overrides: Mapping[str, Any] | Sequence[str]) -> Iterator[Change]:
    if isinstance(overrides, Mapping):
        yield from (Change(key, _as_text(value)) for key, value in overrides.items())
        return
    if isinstance(overrides, str):
        raise ConfigError(f"overrides must be a dict or a list of flags, not {overrides!r:.80}")
    words = iter(overrides)
    for word in words:
        key, has_value, text = word.removeprefix("--").partition("=")
        if not word.startswith("--"):
            raise ConfigError(f"{word!r:.80} belongs to no flag. Put no space after a comma")
        if not has_value and (text := next(words, "--")).startswith("--") and key not in _OWN_KEYS:
            raise ConfigError(f"{word} is no flag of a sweep, and as one of fit it needs a value")
        yield Change(key, text)


def _named(name: str, changes: Changes) -> Setting:
    if not isinstance(name, str) or not name.strip():
        raise ConfigError(f"a setting's name must be a text that is not empty, not {name!r}")
    if isinstance(changes, Mapping):
        return Setting(name, (), tuple(_overrides(changes)))
    if not changes and (_KEY.match(name) or name.endswith((".yaml", ".yml"))):
        raise ConfigError(f"a setting's name comes first, as in --setting NAME {name}")
    items = [changes] if isinstance(changes, str | os.PathLike) else changes
    keyed = [i for i in items if isinstance(i, str) and _KEY.match(i) and not os.path.isfile(i)]  # noqa: PTH113
    files = tuple(item for item in items if item not in keyed)
    return Setting(name, files, tuple(Change(*item.split("=", 1)) for item in keyed))


def _axes(vary: Vary) -> list[list[Setting]]:
    """For each varied key, a setting for each of its values."""
    if isinstance(vary, Mapping):
        pairs = [(key, _listed(key, values)) for key, values in vary.items()]
    else:
        pairs = [_parsed(text) for text in ([vary] if isinstance(vary, str) else vary)]
    keys = [key for key, _ in pairs]
    return [
        [Setting(_label(key, keys, text), (), (Change(key, text),)) for text in texts]
        for key, texts in pairs
    ]


def _listed(key: str, values: Sequence[Any]) -> list[str]:
    if isinstance(values, str | Mapping) or not (hasattr(values, "__len__") and len(values)):
        raise ConfigError(f"vary needs a list of values for {key}, not {values!r:.80}")
    return [_as_text(value) for value in values]


def _parsed(text: str) -> tuple[str, list[str]]:
    if not _KEY.match(text):
        raise ConfigError(f"--vary takes KEY=VALUE,VALUE, not {text!r:.80}")
    key, _, values = text.partition("=")
    return key, split_values(values)


def _label(key: str, keys: Sequence[str], text: str) -> str:
    """A class's name alone, and any other value after the end of its key."""
    if re.fullmatch(r"[A-Z]\w*", text) and text.lower() not in ("true", "false", "null", "none"):
        return text
    end = key.rpartition(".")[2]
    is_clear = sum(other.rpartition(".")[2] == end for other in keys) == 1
    return f"{end if is_clear else key}={storable(text)}"


def _check_keys(fixed: Sequence[Setting], varied: Sequence[Setting]) -> None:
    changes = [change for setting in (*fixed, *varied) for change in setting.changes]
    for change in changes:
        if advice := _OWN_KEYS.get(change.key):
            raise ConfigError(f"{change.key} can't be set in a sweep: {advice}")
    uses = Counter(change.path for change in changes)
    for setting in varied:
        [change] = setting.changes
        if uses[change.path] > 1:
            raise ConfigError(f"{change.key} is varied, so it can't be given anywhere else")


def _joined(*parts: Setting) -> Setting:
    """The parts as one setting. A key comes before those inside it: a new class drops them."""
    changes = [change for part in parts for change in part.changes]
    return Setting(
        ", ".join(part.name for part in parts if part.name) or "config",
        tuple(config for part in parts for config in part.configs),
        tuple(sorted(changes, key=lambda change: len(change.path))),
    )
