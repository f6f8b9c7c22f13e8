"""The LightningCLI that reads a run's settings and builds its objects."""

import re
from argparse import ArgumentError
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import yaml
from annotated_types import Interval
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from envhub.agents.prompting.play_settings import FILE_NAME, PlaySettings
from envhub.errors import ConfigError
from envhub.integrations.saved_settings import Following
from envhub.io.files import recover
from envhub.lightning_modules.callbacks.checkpoints import is_requeued
from envhub.lightning_modules.checkpointing.layout import LAST
from envhub.lightning_modules.config.env_values import EnvValues, hidden_in_messages
from envhub.lightning_modules.config.errors import as_config_errors
from envhub.lightning_modules.config.inheritance import with_inherited
from envhub.lightning_modules.config.jsonargparse_internals import (
    corrected_overrides,
    watching_interpolation,
)
from envhub.lightning_modules.config.objects import as_config, without_secrets
from envhub.lightning_modules.config.shorthands import (
    check_required,
    choose_strategy,
    fast_precision,
    read_prompts,
)
from envhub.lightning_modules.config.sources import Sources
from envhub.lightning_modules.policy_module import PolicyModule
from envhub.lightning_modules.training.run import DEFAULT_INTERVAL, Command, TrainingRun
from envhub.validation import PositiveInt, check

_Seed = Annotated[int, Interval(ge=0, le=2**32 - 1)]
_TRAINER_DEFAULTS = {
    "trainer.default_root_dir": "runs/default",
    "trainer.devices": 1,
    "trainer.max_epochs": -1,
    "trainer.check_val_every_n_epoch": None,
    "trainer.val_check_interval": DEFAULT_INTERVAL,
    "trainer.num_sanity_val_steps": 0,
    "trainer.log_every_n_steps": 1,
    "trainer.enable_model_summary": False,
}


class TrainingCLI(LightningCLI):
    """Parses a config, seeds the process and builds the run. It loads no model and writes nothing.

    Attributes:
        run: The run, ready to start.
    """

    def __init__(self, sources: Sources, command: Command = "fit") -> None:
        self._sources = sources
        self._command = command
        self._env_values = EnvValues()
        self._restarts = False
        with corrected_overrides(), hidden_in_messages():
            super().__init__(
                args=[_anchored(flag) for flag in sources.flags],
                run=False,
                parser_kwargs={
                    "prog": f"lightning {command}",
                    # Plain "omegaconf" resolves each file alone, and so ignores overrides.
                    "parser_mode": "omegaconf+",
                    "allow_abbrev": False,
                    "exit_on_error": False,
                },
                seed_everything_default=0,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
            )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults(_TRAINER_DEFAULTS)
        for key, base in (("model", LightningModule), ("data", LightningDataModule)):
            required = key not in self._sources.modules
            parser.add_lightning_class_args(base, key, subclass_mode=True, required=required)
        parser.add_argument(
            "--ckpt_path",
            type=str | None,
            help="The checkpoint to resume from or to evaluate: a path, or last.",
        )
        if self._command != "fit":
            parser.add_argument("--verbose", type=bool, default=True, help="Print every metric.")

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.set_defaults({"data": {"class_path": "envhub.lightning_modules.TaskDataModule"}})
        parser.add_argument(
            "--checkpoint_every",
            type=int | None,
            help="Iterations between checkpoints. By default, trainer.val_check_interval.",
        )
        parser.add_argument(
            "--save_every",
            type=int | None,
            help="Keep the model of every Nth iteration in models/. By default, none is kept.",
        )
        parser.add_argument(
            "--prompt_file",
            type=str | None,
            help="A YAML file whose system_prompt and turn_prompt replace the agent's.",
        )
        parser.add_argument(
            "--saved_settings",
            type=Following,
            default="all",
            help="Which of the settings saved with the policy or the dataset to use as defaults: "
            "all, only the agent's, or none.",
        )

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """Parse the flags, and parse again if they name a model or dataset with saved settings."""
        flags = [flag for flag in args if not flag.startswith("--print_config")]
        prints = flags != args
        values = self._env_values
        with as_config_errors(), watching_interpolation(parser, values.scan, values.unresolve):
            try:
                self._parse(flags)
            except ArgumentError:
                if prints:  # a config that is still incomplete can be printed
                    self._parse(args)
                raise
            flags, self._inherited = with_inherited(
                args, self.resolved_config(), self._following(), "model" in self._sources.modules
            )
            if self._inherited or prints:
                self._parse(flags)
        check("seed_everything", int(self.config.seed_everything), _Seed)

    def before_instantiate_classes(self) -> None:
        """Check the settings, and fill in those that follow from others."""
        config = self.config
        check_required(config)
        trainer = config.trainer
        if not trainer.default_root_dir:
            raise ConfigError("trainer.default_root_dir must name the run's folder")
        trainer.default_root_dir = str(Path(trainer.default_root_dir).expanduser())
        trainer.precision = trainer.precision or fast_precision(trainer.accelerator)
        trainer.strategy = choose_strategy(trainer)
        for key in ("save_every", "checkpoint_every"):
            if config[key] is not None:
                check(key, config[key], PositiveInt)
        if config.prompt_file is not None:
            self._apply_prompt_file()
        config.saved_settings = self._following()
        self.find_checkpoint()

    def find_checkpoint(self) -> None:
        """Turn `ckpt_path: last`, or a SLURM job's requeueing, into the checkpoint's path."""
        config = self.config
        folder = Path(config.trainer.default_root_dir)
        fits = self._command == "fit"
        if config.ckpt_path == "last" or (fits and not config.ckpt_path and is_requeued(folder)):
            recover(folder / LAST)
            self._restarts = fits and not (folder / LAST).exists()
            config.ckpt_path = None if self._restarts else str(folder / LAST)
        if config.ckpt_path and not Path(config.ckpt_path).exists():
            raise ConfigError(f"there is no checkpoint at {config.ckpt_path}")

    def instantiate_classes(self) -> None:
        """Build the modules that were not given as objects, and the run around them."""
        with as_config_errors():
            built = self.parser.instantiate(self.config)
            self.model = self._sources.modules.get("model", built.model)
            self.datamodule = self._sources.modules.get("data", built.data)
            _check_types(self.model, self.datamodule)
            self.run = self._make_run({**built.trainer, **self._sources.trainer})
        self.trainer = self.run.trainer

    def resolved_config(self) -> dict[str, Any]:
        """The settings as plain data.

        The checkpoint is left out, since it would override another `policy` in a later run.
        """
        config = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
        config |= as_config(self._sources.modules)
        return {key: value for key, value in config.items() if key not in ("ckpt_path", "verbose")}

    def _parse(self, flags: Sequence[str]) -> None:
        self.config = self.parser.parse_args(flags)
        for key in self._sources.modules:
            self.config[key] = None
            self._env_values.forget(key)

    def _following(self) -> Following:
        """Which saved settings the run uses as defaults."""
        folder = Path(self.config.trainer.default_root_dir or "").expanduser()
        is_format_1 = (folder / LAST).exists() and not (folder / FILE_NAME).exists()
        if is_format_1 and self._command == "fit" and self.config.ckpt_path:
            return "none"  # such a run began without them
        following: Following = self.config.saved_settings
        return "agent" if following == "all" and "data" in self._sources.modules else following

    def _apply_prompt_file(self) -> None:
        if "model" in self._sources.modules:
            raise ConfigError("prompt_file can't change a module that is built: set its agent")
        model = self.config.model.init_args
        data = self.resolved_config()["data"].get("init_args", {})
        if "agent" not in model or ("path" in data and not data["env"]):
            raise ConfigError("prompt_file is for RL: a dataset holds its own prompts")
        for key, text in read_prompts(self.config.prompt_file).items():
            model.agent[key] = text
            self._env_values.forget("model", "init_args", "agent", key)
        self.config.prompt_file = None
        self._env_values.forget("prompt_file")

    def _make_run(self, trainer_arguments: dict[str, Any]) -> TrainingRun:
        modules = self._sources.modules
        config = self.resolved_config()
        if "data" in modules:  # it holds a seed, and a place in the task order
            self.datamodule = self.datamodule.rebuilt()
        if "model" not in modules:
            self.model.configured = PlaySettings.of_config(config)
        elif self.config.seed_everything is not False:
            self.model.use_seed(self.config.seed_everything)
        self.model.following = self.config.saved_settings
        objects = {key: without_secrets(config[key]) for key in modules}
        return TrainingRun(
            command=self._command,
            module=self.model,
            data=self.datamodule,
            trainer_arguments=trainer_arguments,
            config=config,
            stored_config=self._env_values.unresolve(config) | objects,
            scored_config=self._env_values.unresolve(config, only_credentials=True),
            checkpoint=self.config.ckpt_path,
            restarts=self._restarts,
            inherited=self._inherited,
            verbose=self.config.get("verbose", True),
        )


def _check_types(model: Any, data: Any) -> None:
    if not isinstance(model, PolicyModule):
        raise ConfigError(
            "model must be RLModule, SFTModule or DPOModule from envhub.lightning_modules, "
            f"or a subclass, not {type(model).__name__}"
        )
    if not isinstance(data, model.data_kind):
        raise ConfigError(f"{type(model).__name__} needs a {model.data_kind.__name__} as its data")


def _anchored(flag: str) -> str:
    """Make `${key}` in a flag start at the config's root, as it does in a file.

    The spaces hide it from the parser, which would take it as relative to the overridden value.
    """
    return re.sub(r"\$\{([A-Za-z][\w.\[\]]*)\}", r"${ \1 }", flag)
