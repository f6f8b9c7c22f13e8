"""From a pipeline's entries to commands. Each stage takes what the ones before it made."""

import argparse
import importlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import yaml

from envhub.cli import dataset
from envhub.cli.options import SAMPLING_FLAGS
from envhub.cli.pipeline.config import PipelineConfig, StageConfig, section
from envhub.errors import ConfigError, suggestion
from envhub.provenance import texts_in

FIT_CONFIG = "fit.yaml"
_OUTPUTS = {"rollout": "episodes.sqlite", "dataset": "samples.jsonl", "eval": "report.json"}
_CLASSES = {
    "sft": ("SFTModule", "SampleDataModule"),
    "dpo": ("DPOModule", "PairDataModule"),
    "rl": ("RLModule", "TaskDataModule"),
}


@dataclass(frozen=True)
class Stage:
    """One command of `envhub`, with a folder of its own.

    Attributes:
        settings: A command's flags by name, or the config of `fit`.
        shared_flags: Further words of its command, which follow from what all stages share.
    """

    name: str
    kind: str
    folder: Path
    settings: dict[str, Any]
    shared_flags: tuple[str, ...] = ()

    @property
    def trains(self) -> bool:
        return self.kind in _CLASSES

    @property
    def output(self) -> Path:
        return self.folder / _OUTPUTS.get(self.kind, "model")

    @property
    def texts(self) -> list[str]:
        """Every string in its settings."""
        return [*texts_in(self.settings)]

    def command(self) -> list[str]:
        """The arguments of `envhub`."""
        if self.trains:
            return ["fit", f"--config={self.folder / FIT_CONFIG}", *self.shared_flags]
        start, *flags = self._parser_and_words()[1]
        return [self.kind, start, *self.shared_flags, *flags]

    def options(self) -> argparse.Namespace:
        """The flags of a stage that does not train, as its command will read them."""
        parser, words = self._parser_and_words()
        return parser.parse_args(words)

    def _parser_and_words(self) -> tuple[argparse.ArgumentParser, list[str]]:
        parser = _Parser(allow_abbrev=False)
        importlib.import_module(f"envhub.cli.{self.kind}").add_arguments(parser)
        flags = dict(self.settings)
        start = "build" if self.kind == "dataset" else str(flags.pop("env"))
        known = _flags_of(parser, start)
        return parser, [start, *(word for pair in flags.items() for word in _words(known, *pair))]


class StagePlanner:
    """Makes the stages in order, and remembers the latest episodes, data set and models."""

    def __init__(self, config: PipelineConfig) -> None:
        self._config = config
        self._root = Path(config.folder).expanduser()
        self._models = {"base": config.model} if config.model else {}
        self._episodes = list[str]()
        self._fresh = list[str]()
        self._samples = ""
        self._all_episodes = list[str]()

    def stage(self, entry: StageConfig) -> Stage:
        folder = self._root / entry.name
        make = self._fit if entry.kind in _CLASSES else getattr(self, f"_{entry.kind}")
        with naming(entry.name):
            settings = make(entry, folder)
        flags = (*self._following(entry), *self._sampling(entry, settings))
        stage = Stage(entry.name, entry.kind, folder, settings, flags)
        if stage.trains:
            self._models[stage.name] = str(stage.output)
        elif stage.kind == "rollout":
            self._episodes = self._fresh = [*self._fresh, str(stage.output)]
            self._all_episodes = [*self._all_episodes, str(stage.output)]
        elif stage.kind == "dataset":
            self._fresh = []
            self._samples = str(stage.output)
        return stage

    def _following(self, entry: StageConfig) -> tuple[str, ...]:
        """A file that gives the environment's arguments takes none from a model.

        Those of one stage, such as a short limit on turns, would otherwise reach all later ones.
        """
        if (
            entry.kind == "dataset"
            or "saved_settings" in entry.settings
            or not self._config.env_kwargs
        ):
            return ()
        return ("--saved_settings=agent" if entry.kind in _CLASSES else "--saved-settings=agent",)

    def _sampling(self, entry: StageConfig, settings: dict[str, Any]) -> Iterator[str]:
        """A model of SFT or DPO carries the shared ones, which an expert's episodes lack."""
        if entry.kind in ("sft", "dpo"):
            own = settings["model"]["init_args"].get("agent") or {}
            for name, value in self._config.agent.items():
                if name in SAMPLING_FLAGS and name not in own:
                    yield f"--model.init_args.agent.{name}={json.dumps(value)}"

    def _rollout(self, entry: StageConfig, folder: Path) -> dict[str, Any]:
        flags = self._playing(entry, {"output": str(folder / _OUTPUTS["rollout"])})
        if not flags.get("player"):
            return flags | {"model": flags.get("model") or self._model()}
        return {k: v for k, v in flags.items() if k in entry.settings or k not in SAMPLING_FLAGS}

    def _dataset(self, entry: StageConfig, folder: Path) -> dict[str, Any]:
        given = dict(entry.settings)
        config = entry.settings.get("config")
        if not isinstance(takes_all := given.pop("all_episodes", False), bool):
            raise ConfigError(f"all_episodes must be true or false, not {takes_all!r:.60}")
        episodes = self._all_episodes if takes_all else self._episodes
        filed = dataset.read_config(Path(str(config)).expanduser()) if config else {}
        inputs = given.get("input") or episodes or filed.get("input")
        if not inputs:
            raise ConfigError("it needs an input, or a rollout stage before it")
        return _with_own(given | {"input": inputs}, {"output": str(folder / _OUTPUTS["dataset"])})

    def _eval(self, entry: StageConfig, folder: Path) -> dict[str, Any]:
        flags = self._playing(entry, {"report": str(folder)})
        shared = self._config.agent
        flags["seed"] = entry.settings.get("seed", self._config.seed)  # the same in every round
        if flags.get("player"):  # a script that is scored has no prompts
            return {k: v for k, v in flags.items() if k in entry.settings or k not in shared}
        if not (flags.get("checkpoints") or flags.get("model")):
            self._model()
            flags["checkpoints"] = [f"{name}={model}" for name, model in self._models.items()]
        return flags

    def _fit(self, entry: StageConfig, folder: Path) -> dict[str, Any]:
        config = self._config
        given = entry.settings
        trainer, model, data = (
            section(k, given.get(k) or {}) for k in ("trainer", "model", "data")
        )
        model["policy"] = model.get("policy") or self._model()
        if entry.kind != "rl" and not data.setdefault("path", self._samples):
            raise ConfigError("it needs data.path, or a dataset stage before it")
        if entry.kind == "rl" or {"env", "env_kwargs", "val_split", "val_tasks"} & data.keys():
            model["agent"] = config.agent | section("agent", model.get("agent") or {})
            if not {"env", "envs", "tasks"} & data.keys():
                own = section("env_kwargs", data.get("env_kwargs") or {})
                data |= {"env": self._env(), "env_kwargs": config.env_kwargs | own}
        if all(trainer.get(k) in (None, -1) for k in ("max_steps", "max_epochs", "max_time")):
            raise ConfigError("it would never end: set trainer.max_steps or trainer.max_epochs")
        paths = (f"envhub.lightning_modules.{name}" for name in _CLASSES[entry.kind])
        parts = {
            key: {"class_path": path, "init_args": arguments}
            for key, path, arguments in zip(("model", "data"), paths, (model, data), strict=True)
        }
        parts["trainer"] = _with_own(trainer, {"default_root_dir": str(folder)})
        return {"seed_everything": config.seed + entry.round} | given | parts

    def _playing(self, entry: StageConfig, own: dict[str, Any]) -> dict[str, Any]:
        config = self._config
        given = dict(entry.settings)
        shared = {} if "env" in given else config.env_kwargs
        kwargs = shared | section("env_kwargs", given.pop("env_kwargs", None) or {})
        if "set" in given:  # it would take the place of the shared arguments
            raise ConfigError("in a pipeline, set is written as env_kwargs")
        flags = {"env": given.get("env") or self._env(), "set": kwargs}
        flags |= {"seed": config.seed + entry.round} | config.agent
        return _with_own(flags | given, own)

    def _model(self) -> str:
        if not self._models:
            raise ConfigError("it needs a model: set the pipeline's, or its own")
        return [*self._models.values()][-1]

    def _env(self) -> str:
        if not self._config.env:
            raise ConfigError("it needs an env: set the pipeline's, or its own")
        return self._config.env


@contextmanager
def naming(stage: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"stage {stage}: {error}") from error


def _with_own(given: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    for key in own.keys() & given.keys():
        raise ConfigError(f"{key} can't be set: a stage writes to a folder of its own")
    return given | own


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(message)


def _flags_of(parser: argparse.ArgumentParser, subcommand: str) -> dict[str, argparse.Action]:
    """By their names in a config. argparse has no public way to list them."""
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            return _flags_of(action.choices[subcommand], "")
    named = ((flag, action) for action in parser._actions for flag in action.option_strings)
    return {flag[2:].replace("-", "_"): a for flag, a in named if flag not in ("-h", "--help")}


def _words(known: Mapping[str, argparse.Action], key: str, value: Any) -> list[str]:
    if key not in known:
        raise ConfigError(f"it has no setting {key!r}.{suggestion(key, known)}")
    flag = f"--{key.replace('_', '-')}"
    nargs = known[key].nargs
    if value is False and isinstance(known[key], argparse.BooleanOptionalAction):
        return [f"--no-{flag[2:]}"]
    if value is None or (nargs == 0 and isinstance(value, bool)):
        return [flag] * bool(value)
    if isinstance(value, dict) and "class_path" in value:  # as a training config names a part
        name = ":".join(str(value["class_path"]).rsplit(".", 1))
        return [flag, name, *_pairs(section("init_args", value.get("init_args") or {}))]
    values = (
        _pairs(value) if isinstance(value, dict) else value if isinstance(value, list) else [value]
    )
    return [flag, *map(str, values)] if nargs == "+" else [f"{flag}={one}" for one in values]


def _pairs(settings: Mapping[str, Any]) -> list[str]:
    return [f"{name}={yaml.safe_dump(value)}" for name, value in settings.items()]
