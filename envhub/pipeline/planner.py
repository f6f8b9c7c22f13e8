"""From a pipeline's config to its stages. Each stage takes what the stages before it made."""

from pathlib import Path
from typing import Any

from envhub.errors import ConfigError, config_errors_of
from envhub.integrations.datasets.build_job import BuildJob
from envhub.integrations.settings.groups import SamplingSettings
from envhub.pipeline.config import PipelineConfig, StageConfig, section
from envhub.pipeline.stages import OUTPUTS, Stage
from envhub.validation import check

_SAMPLING = SamplingSettings.model_fields.keys()
_CLASSES = {
    "sft": ("SFTModule", "SampleDataModule"),
    "dpo": ("DPOModule", "PairDataModule"),
    "rl": ("RLModule", "TaskDataModule"),
}


class StagePlanner:
    """Makes the stages in order, and remembers the latest episodes, dataset and models."""

    def __init__(self, config: PipelineConfig, root: Path) -> None:
        self._config = config
        self._root = root
        self._models = {"base": config.model} if config.model else {}
        self._all_stores = list[str]()
        self._new_stores = list[str]()  # since the last dataset
        self._latest_stores = list[str]()  # the new ones, or else those that the last dataset read
        self._samples = ""

    def stage(self, entry: StageConfig) -> Stage:
        """The next stage."""
        folder = self._root / entry.name
        plans = {"rollout": self._rollout, "dataset": self._dataset, "eval": self._eval}
        with config_errors_of(f"stage {entry.name}"):
            settings = plans.get(entry.kind, self._training)(entry, folder)
        stage = Stage(entry.name, entry.kind, folder, settings, self._overrides(entry, settings))
        output = str(stage.output)
        if stage.trains:
            self._models[stage.name] = output
        elif stage.kind == "rollout":
            self._new_stores = [*self._new_stores, output]
            self._latest_stores = self._new_stores
            self._all_stores = [*self._all_stores, output]
        elif stage.kind == "dataset":
            self._new_stores = []
            self._samples = output
        return stage

    def _overrides(self, entry: StageConfig, settings: dict[str, Any]) -> dict[str, Any]:
        overrides = {}
        # With shared arguments for the environment, take none from a model. One stage's, such as
        # a short limit on turns, would otherwise reach all later stages.
        has_choice = "saved_settings" in entry.settings
        if self._config.env_kwargs and entry.kind != "dataset" and not has_choice:
            overrides["saved_settings"] = "agent"
        # The model must carry the shared sampling settings, which an expert's episodes lack.
        if entry.kind in ("sft", "dpo"):
            agent = settings["model"]["init_args"].get("agent") or {}
            for name, value in self._config.agent.items():
                if name in _SAMPLING and name not in agent:
                    overrides[f"model.init_args.agent.{name}"] = value
        return overrides

    def _rollout(self, entry: StageConfig, folder: Path) -> dict[str, Any]:
        settings = self._playing(entry)
        _set_output(settings, "output", folder / OUTPUTS["rollout"])
        if not settings.get("player"):
            return settings | {"model": settings.get("model") or self._latest_model()}
        return {k: v for k, v in settings.items() if k in entry.settings or k not in _SAMPLING}

    def _dataset(self, entry: StageConfig, folder: Path) -> dict[str, Any]:
        settings = dict(entry.settings)
        takes_all = settings.pop("all_episodes", False)
        check("all_episodes", takes_all, bool)
        stores = self._all_stores if takes_all else self._latest_stores
        from_file = BuildJob(config=settings.get("config")).with_config().input
        settings["input"] = settings.get("input") or stores or from_file
        if not settings["input"]:
            raise ConfigError("it needs an input, or a rollout stage before it")
        _set_output(settings, "output", folder / OUTPUTS["dataset"])
        return settings

    def _eval(self, entry: StageConfig, folder: Path) -> dict[str, Any]:
        settings = self._playing(entry)
        if "players" in settings:
            raise ConfigError("a pipeline compares checkpoints: give players to `envhub eval`")
        _set_output(settings, "report", folder)
        settings["seed"] = entry.settings.get("seed", self._config.seed)  # the same in every round
        if settings.get("player"):  # a script that is scored has no prompts
            shared = self._config.agent
            return {k: v for k, v in settings.items() if k in entry.settings or k not in shared}
        if not (settings.get("checkpoints") or settings.get("model")):
            self._latest_model()  # which raises if there is none
            settings["checkpoints"] = [f"{name}={model}" for name, model in self._models.items()]
        return settings

    def _training(self, entry: StageConfig, folder: Path) -> dict[str, Any]:
        config = self._config
        trainer = _subsection(entry.settings, "trainer")
        model = _subsection(entry.settings, "model")
        data = _subsection(entry.settings, "data")
        model["policy"] = model.get("policy") or self._latest_model()
        if entry.kind != "rl":
            data.setdefault("path", self._samples)
            if not data["path"]:
                raise ConfigError("it needs data.path, or a dataset stage before it")
        if entry.kind == "rl" or {"env", "env_kwargs", "val_split", "val_tasks"} & data.keys():
            model["agent"] = config.agent | _subsection(model, "agent")
            if not {"env", "envs", "tasks"} & data.keys():
                data["env"] = self._env()
                data["env_kwargs"] = config.env_kwargs | _subsection(data, "env_kwargs")
        if all(trainer.get(k) in (None, -1) for k in ("max_steps", "max_epochs", "max_time")):
            raise ConfigError("it would never end: set trainer.max_steps or trainer.max_epochs")
        _set_output(trainer, "default_root_dir", folder)
        module, data_module = _CLASSES[entry.kind]
        return {
            "seed_everything": config.seed + entry.round,
            **entry.settings,
            "model": {"class_path": f"envhub.lightning_modules.{module}", "init_args": model},
            "data": {"class_path": f"envhub.lightning_modules.{data_module}", "init_args": data},
            "trainer": trainer,
        }

    def _playing(self, entry: StageConfig) -> dict[str, Any]:
        """The settings of a stage that runs episodes: its own, over the shared ones."""
        config = self._config
        if "set" in entry.settings:  # the name under which fingerprints have `env_kwargs`
            raise ConfigError("in a pipeline, set is written as env_kwargs")
        shared_kwargs = {} if "env" in entry.settings else config.env_kwargs
        shared = {
            "env": entry.settings.get("env") or self._env(),
            "set": shared_kwargs | _subsection(entry.settings, "env_kwargs"),
            "seed": config.seed + entry.round,
            **config.agent,
        }
        return shared | {key: v for key, v in entry.settings.items() if key != "env_kwargs"}

    def _latest_model(self) -> str:
        if not self._models:
            raise ConfigError("it needs a model: set the pipeline's, or its own")
        return list(self._models.values())[-1]

    def _env(self) -> str:
        if not self._config.env:
            raise ConfigError("it needs an env: set the pipeline's, or its own")
        return self._config.env


def _subsection(settings: dict[str, Any], key: str) -> dict[str, Any]:
    return section(key, settings.get(key) or {})


def _set_output(settings: dict[str, Any], key: str, path: Path) -> None:
    if key in settings:
        raise ConfigError(f"{key} can't be set: a stage writes to a folder of its own")
    settings[key] = str(path)
