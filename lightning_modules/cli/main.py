"""`lightning fit`, `validate` and `test`."""

import re
import signal
import sys
from argparse import ArgumentError
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import jsonargparse
import yaml
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import Logger

from envhub.agents.prompting.play_settings import FILE_NAME, PlaySettings
from envhub.errors import ConfigError, EnvHubError, Fault, check_count
from envhub.integrations.saved_settings import Following, listed
from envhub.io.files import recover
from envhub.lightning_modules.callbacks.checkpoints import (
    LAST,
    LastCheckpoint,
    StopCleanly,
    is_requeued,
)
from envhub.lightning_modules.callbacks.memories import MemoryKeeper, memories_in
from envhub.lightning_modules.callbacks.progress import ScoreBar
from envhub.lightning_modules.callbacks.recorder import EpisodeRecorder, LossRecorder
from envhub.lightning_modules.checkpointing.checkpoint_io import SafeCheckpointIO
from envhub.lightning_modules.checkpointing.interrupts import discard_closed_outputs
from envhub.lightning_modules.checkpointing.metrics_csv import MetricsCSV
from envhub.lightning_modules.checkpointing.run_folder import RunFolder
from envhub.lightning_modules.cli.config_errors import as_config_errors, condense
from envhub.lightning_modules.cli.env_values import EnvValues, HideHyperparameters
from envhub.lightning_modules.cli.overrides import correct_overrides
from envhub.lightning_modules.cli.process import prepare_command
from envhub.lightning_modules.cli.shorthands import (
    check_required,
    choose_strategy,
    fast_precision,
    read_prompts,
)
from envhub.lightning_modules.inheritance import with_inherited
from envhub.lightning_modules.offline import OfflineModule
from envhub.lightning_modules.policy_module import PolicyModule, check_trainer
from envhub.lightning_modules.strategies.ddp import ending_other_ranks, ranks_of

_INTERVAL = 50
_TRAINER_DEFAULTS = {
    "default_root_dir": "runs/default",
    "devices": 1,
    "max_epochs": -1,
    "check_val_every_n_epoch": None,
    "val_check_interval": _INTERVAL,
    "num_sanity_val_steps": 0,
    "log_every_n_steps": 1,
    "enable_model_summary": False,
}
_LIMITS = {"validate": "limit_val_batches", "test": "limit_test_batches"}


class TrainingCLI(LightningCLI):
    """A LightningCLI with OmegaConf interpolation, which gives each run a folder of its own.

    Attributes:
        env_values: What the config takes from environment variables. Nothing may store or show it.
    """

    def __init__(self, args: Sequence[str], run: bool = True) -> None:
        # Plain "omegaconf" mode resolves each file alone, and so ignores command-line overrides.
        jsonargparse.set_parsing_settings(omegaconf_absolute_to_relative_paths=True)
        correct_overrides()
        options = {"parser_mode": "omegaconf+", "allow_abbrev": False, "exit_on_error": False}
        self.env_values = EnvValues()
        self._restarts = False
        with self.env_values.hidden_in_messages():
            super().__init__(
                LightningModule,
                LightningDataModule,
                subclass_mode_model=True,
                subclass_mode_data=True,
                args=[_anchored(arg, f"{args[0]}." if run else "") for arg in args],
                run=run,
                parser_kwargs=options | dict.fromkeys(self.subcommands(), options),
                trainer_defaults=_TRAINER_DEFAULTS,
                seed_everything_default=0,
                save_config_callback=None,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
            )

    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        stock = LightningCLI.subcommands()
        return {name: stock[name] | {"weights_only"} for name in ("fit", "validate", "test")}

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
            help="Iterations between the models that are kept in models/. By default, none is.",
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
            help="Which of the settings that the policy or the data set carries stand in for "
            "missing ones: all, only the agent's, or none.",
        )

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """Twice, if the first parse names a model or a data set that carries settings."""
        parse = partial(super().parse_arguments, parser)
        own = [arg for arg in args if not arg.startswith("--print_config")]
        with as_config_errors(), self.env_values.watching(parser):
            try:
                parse(own)
            except ArgumentError:
                if own != args:  # a config that is still incomplete can be printed
                    parse(args)
                raise
            self.subcommand = self.config.get("subcommand")
            start = 1 if self.subcommand else 0
            whole, inherited = with_inherited(
                args[start:], self._resolved_config(), self._following
            )
            if inherited or own != args:
                parse([*args[:start], *whole])
        self._inherited = inherited

    @property
    def _following(self) -> Following:
        """A run of format 1 began with no inherited settings, and goes on without them."""
        folder = Path(self._settings.trainer.default_root_dir or "").expanduser()
        is_earlier = (folder / LAST).exists() and not (folder / FILE_NAME).exists()
        resumes = self.subcommand == "fit" and self._settings.get("ckpt_path")
        return "none" if resumes and is_earlier else self._settings.saved_settings

    def _set_seed(self) -> None:
        check_count("seed_everything", int(self._settings.seed_everything), 0, 2**32 - 1)
        super()._set_seed()

    def instantiate_classes(self) -> None:
        with as_config_errors():
            super().instantiate_classes()
        check_trainer(self.trainer)  # before it starts a process per device
        if not isinstance(self.model, PolicyModule):
            raise ConfigError(
                "model must be RLModule, SFTModule or DPOModule from envhub.lightning_modules, "
                f"or a subclass, not {type(self.model).__name__}"
            )
        if not isinstance(self.datamodule, kind := self.model.data_kind):
            raise ConfigError(f"{type(self.model).__name__} needs a {kind.__name__} as its data")

    def _parse_ckpt_path(self) -> None:
        """Lightning would let a checkpoint's settings silently override the command line's."""

    def before_instantiate_classes(self) -> None:
        settings = self._settings
        check_required(settings)
        trainer = settings.trainer
        if not trainer.default_root_dir:
            raise ConfigError("trainer.default_root_dir must name the run's folder")
        trainer.default_root_dir = str(Path(trainer.default_root_dir).expanduser())
        trainer.precision = trainer.precision or fast_precision(trainer.accelerator)
        trainer.strategy = choose_strategy(trainer)
        if settings.save_every is not None:
            check_count("save_every", settings.save_every)
        if settings.prompt_file is not None:
            data = settings.data.get("init_args", {})
            if "agent" not in settings.model.init_args or ("path" in data and not data["env"]):
                raise ConfigError("prompt_file is for RL: a data set holds its own prompts")
            for key, text in read_prompts(settings.prompt_file).items():
                settings.model.init_args.agent[key] = text
                self.env_values.forget("model", "init_args", "agent", key)
            settings.prompt_file = None
            self.env_values.forget("prompt_file")
        settings.saved_settings = self._following
        self._find_checkpoint(settings)

    def _find_checkpoint(self, settings: Any) -> None:
        folder = Path(settings.trainer.default_root_dir)
        fits = self.subcommand == "fit"
        given = settings.get("ckpt_path")
        if given == "last" or (fits and not given and is_requeued(folder)):
            recover(folder / LAST)
            self._restarts = fits and not (folder / LAST).exists()
            settings.ckpt_path = None if self._restarts else str(folder / LAST)
        if settings.get("ckpt_path") and not Path(settings.ckpt_path).exists():
            raise ConfigError(f"there is no checkpoint at {settings.ckpt_path}")

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        given = self._get(self.config_init, "trainer")
        folder = Path(given.default_root_dir)
        if self.subcommand in ("validate", "test"):
            folder /= self.subcommand
        elif given.fast_dev_run:
            folder /= "fast_dev_run"
        checkpoint = self._settings.get("ckpt_path")
        own = (folder / LAST).parent.resolve()
        is_own = bool(checkpoint) and Path(checkpoint).resolve().is_relative_to(own)
        config = self._resolved_config()
        values = self.env_values
        if isinstance(self.model, PolicyModule):
            self.model.following = self._settings.saved_settings
            self.model.configured = PlaySettings.of_config(config)
        text = yaml.safe_dump(values.unresolve(config), sort_keys=False, allow_unicode=True)
        self._folder = RunFolder(folder, text, Path(checkpoint) if is_own else None)
        recorder = LossRecorder if isinstance(self.model, OfflineModule) else EpisodeRecorder
        measured = values.unresolve(config, only_credentials=True)  # a new key changes no score
        self.recorder = recorder(self._folder, measured, self._settings.save_every)

        callbacks = [HideHyperparameters(values, config), self.recorder, *_listed(given.callbacks)]
        if memories := [*memories_in(config["model"])]:
            callbacks.insert(0, MemoryKeeper(self._folder, memories, self._restarts))
        if given.enable_checkpointing is not False:
            # After a resume from another file, `last` must not stand for the abandoned iterations.
            at_once = is_own and Path(checkpoint).resolve() != (folder / LAST).resolve()
            last = LastCheckpoint(folder, self._checkpoint_interval(), at_once)
            callbacks = [StopCleanly(last), *callbacks, last]
        elif self._settings.checkpoint_every is not None:
            raise ConfigError("checkpoint_every has no effect without trainer.enable_checkpointing")
        if given.enable_progress_bar is not False and not any(
            isinstance(c, ProgressBar) for c in callbacks
        ):
            callbacks.append(ScoreBar())
        loggers = [logger for logger in _listed(given.logger) if isinstance(logger, Logger)]
        return super().instantiate_trainer(
            callbacks=callbacks,
            logger=[MetricsCSV(folder), *loggers],
            plugins=[SafeCheckpointIO(), *_listed(given.plugins)],
        )

    def _checkpoint_interval(self) -> int:
        every = self._settings.checkpoint_every
        usual = self._settings.trainer.val_check_interval
        if every is not None:
            check_count("checkpoint_every", every)
        return int(every or (usual if isinstance(usual, int) else _INTERVAL))

    def _resolved_config(self) -> dict[str, Any]:
        """Without the checkpoint, which would override another `policy` when this runs again."""
        config = yaml.safe_load(self._parser(self.subcommand).dump(self._settings, skip_none=False))
        return {key: value for key, value in config.items() if key not in ("ckpt_path", "verbose")}

    def _run_subcommand(self, subcommand: str) -> None:
        if subcommand != "fit" and not getattr(self.trainer, _LIMITS[subcommand]):
            raise ConfigError(f"there is nothing to play: trainer.{_LIMITS[subcommand]} is 0")
        if self._inherited and self.trainer.is_global_zero:
            print(f"From the saved settings: {listed(self._inherited)}")
        if self._restarts and self.trainer.is_global_zero:
            print("There is no checkpoint yet, so the run starts afresh.")
        try:
            with ending_other_ranks(self.trainer):
                super()._run_subcommand(subcommand)
        except MisconfigurationException as error:
            raise ConfigError(condense(str(error))) from error
        except SystemExit as stop:  # Lightning exits with 0 on SIGTERM, and with 1 on Ctrl-C
            discard_closed_outputs()
            if self.trainer.is_global_zero and (self._folder.path / LAST).exists():
                print(
                    "Stopped. To go on from the last checkpoint, add --ckpt_path last",
                    file=sys.stderr,
                )
            if number := self.model.interrupts.received:
                raise SystemExit(128 + number) from stop
            if self.trainer.received_sigterm:
                raise SystemExit(128 + signal.SIGTERM) from stop
            if isinstance(stop.__context__, KeyboardInterrupt):  # the command knows which signal
                raise KeyboardInterrupt from stop
            raise
        except EnvHubError as error:
            if ranks_of(self.trainer).failed_together and not self.trainer.is_global_zero:
                raise SystemExit(1) from error  # the first rank says why
            raise
        finally:
            with closing(self._folder):
                self.model.teardown(subcommand)

    @property
    def _settings(self) -> Any:
        return self.config[self.subcommand] if self.subcommand else self.config


def _anchored(argument: str, root: str) -> str:
    """Make `${key}` on the command line start at the config's root, as it does in a file.

    The spaces hide it from the parser, which would take it as relative to the overridden value.
    """
    return re.sub(r"\$\{([A-Za-z][\w.\[\]]*)\}", rf"${{ {root}\1 }}", argument)


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def main(args: Sequence[str]) -> None:
    prepare_command()
    cli = TrainingCLI(args)
    if cli.trainer.is_global_zero:
        print(cli.recorder.report())
    if cli.subcommand != "fit" and cli.recorder.faults:
        raise Fault(f"{cli.recorder.faults} episodes faulted, and count as unsolved")
