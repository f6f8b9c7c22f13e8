"""One run: a Trainer with the callbacks that fill the run's folder."""

import signal
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal
from weakref import WeakSet

import yaml
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, LightningDataModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import MixedPrecision

from envhub.errors import ConfigError, EnvHubError
from envhub.integrations.saved_settings import listed
from envhub.lightning_modules.callbacks.checkpoints import LastCheckpoint, StopCleanly
from envhub.lightning_modules.callbacks.loggers import LogSettings, finishing_wandb_run
from envhub.lightning_modules.callbacks.memories import MemoryKeeper, memories_in
from envhub.lightning_modules.callbacks.progress import ScoreBar
from envhub.lightning_modules.callbacks.protocols import ProtocolRecorder
from envhub.lightning_modules.callbacks.recorder import EpisodeRecorder, LossRecorder
from envhub.lightning_modules.checkpointing.checkpoint_io import SafeCheckpointIO
from envhub.lightning_modules.checkpointing.interrupts import Interrupts, discard_closed_outputs
from envhub.lightning_modules.checkpointing.layout import LAST
from envhub.lightning_modules.checkpointing.metrics_csv import MetricsCSV
from envhub.lightning_modules.checkpointing.run_folder import RunFolder
from envhub.lightning_modules.config.env_values import HideHyperparameters, hidden_in_messages
from envhub.lightning_modules.config.errors import condense
from envhub.lightning_modules.lightning_internals import ending_other_ranks
from envhub.lightning_modules.offline import OfflineModule
from envhub.lightning_modules.policy_module import PolicyModule, check_trainer
from envhub.lightning_modules.strategies.ddp import ranks_of

Command = Literal["fit", "validate", "test"]

DEFAULT_INTERVAL = 50
"""Iterations between validations, and so between checkpoints."""

ALSO_ON_FIRST_RANK = "The first rank raises this error too."
"""A note on the errors that only the first rank needs to print."""

_BATCH_LIMITS = {"validate": "limit_val_batches", "test": "limit_test_batches"}
_trained = WeakSet[PolicyModule]()  # those whose weights are no longer their `policy`'s


@dataclass(frozen=True)
class RunResult:
    """What `fit`, `validate` and `test` return.

    Attributes:
        folder: The folder that the run wrote to.
        model: The trained model's folder. It is None after `validate` and `test`.
        summary: The content of `summary.json`. Its held-out results are under `val_before` and
            `val_after`, or under `val` or `test`.
        faults: How many episodes of the last validation faulted. They count as unsolved.
    """

    folder: Path
    model: Path | None
    summary: dict[str, Any] = field(repr=False)
    faults: int


class RunStopped(KeyboardInterrupt):
    """Raised when Ctrl-C or another signal has stopped a run.

    Attributes:
        signal_number: The signal, if the run received it itself.
        can_resume: Whether the run has a checkpoint. Only the first rank says so.
    """

    def __init__(self, signal_number: int | None, can_resume: bool) -> None:
        advice = ' To resume it, add ckpt_path="last".' if can_resume else ""
        super().__init__(f"The run was stopped.{advice}")
        self.signal_number = signal_number
        self.can_resume = can_resume


@dataclass(kw_only=True, repr=False)
class TrainingRun:
    """A module, its data and a Trainer, ready to run one command. Building it writes nothing.

    Attributes:
        config: The resolved config, which may hold secrets.
        stored_config: The same without secrets or any variable's value, for `config.yaml`.
        scored_config: The same with only credentials unresolved, since a new key changes no score.
        checkpoint: The path of the checkpoint to load.
        restarts: Whether the run was to resume, but has no checkpoint yet.
        inherited: The settings that came from the policy or the dataset.
        verbose: Whether Lightning prints every metric of `validate` and `test`.
    """

    command: Command
    module: PolicyModule
    data: LightningDataModule
    trainer_arguments: dict[str, Any]
    config: dict[str, Any]
    stored_config: dict[str, Any]
    scored_config: dict[str, Any]
    checkpoint: str | None
    restarts: bool
    inherited: dict[str, Any]
    verbose: bool

    def __post_init__(self) -> None:
        if self.command == "fit" and self.module in _trained and not self.checkpoint:
            raise ConfigError(
                'this module has already been trained. To resume its run, add ckpt_path="last". '
                "For a new run, build a new module"
            )
        if self.command == "fit":
            self.module.check_inputs()
        arguments = dict(self.trainer_arguments)
        path = Path(arguments["default_root_dir"])
        if self.command != "fit":
            path /= self.command
        elif arguments["fast_dev_run"]:
            path /= "fast_dev_run"
        self._resumes = _own_checkpoint(self.checkpoint, path)
        text = yaml.safe_dump(self.stored_config, sort_keys=False, allow_unicode=True)
        self.folder = RunFolder(path, text, self._resumes)
        recorder = self._recorder_class()
        self.recorder = recorder(self.folder, self.scored_config, self.config["save_every"])

        loggers = [logger for logger in _as_list(arguments["logger"]) if isinstance(logger, Logger)]
        arguments["logger"] = [MetricsCSV(path), *loggers]
        arguments["plugins"] = [SafeCheckpointIO(), *_as_list(arguments["plugins"])]
        arguments["callbacks"] = self._callbacks(arguments)
        self.trainer = _make_trainer(arguments)
        check_trainer(self.trainer)  # before it starts a process per device

    def execute(self) -> RunResult:
        """Run the command. A signal raises `RunStopped`, where Lightning would exit."""
        limit = _BATCH_LIMITS.get(self.command)
        if limit and not getattr(self.trainer, limit):
            raise ConfigError(f"there is nothing to play: trainer.{limit} is 0")
        if self.inherited and self.trainer.is_global_zero:
            print(f"From the saved settings: {listed(self.inherited)}")
        if self.restarts and self.trainer.is_global_zero:
            print("There is no checkpoint yet, so the run starts afresh.")
        self.module.interrupts = Interrupts()  # an earlier run of the module may have been stopped
        is_configured = self.config["trainer"]["logger"]  # a logger object is its owner's to finish
        finishing = finishing_wandb_run() if is_configured else nullcontext()
        with hidden_in_messages(), finishing, closing(self.folder):
            try:
                self._call_trainer()
            finally:
                self._note_new_weights()
                self.module.teardown(self.command)
        model = self.folder.model if self.command == "fit" else None
        return RunResult(self.folder.path, model, self.folder.stored_summary, self.recorder.faults)

    def _recorder_class(self) -> type[LossRecorder | EpisodeRecorder]:
        if isinstance(self.module, OfflineModule):
            return LossRecorder
        return ProtocolRecorder if getattr(self.data, "has_protocols", False) else EpisodeRecorder

    def _callbacks(self, arguments: dict[str, Any]) -> list[Callback]:
        hide = HideHyperparameters(self.config, self.stored_config)
        settings = LogSettings(self.stored_config)
        callbacks = [hide, settings, self.recorder, *_as_list(arguments["callbacks"])]
        if memories := [*memories_in(self.config["model"])]:
            callbacks.insert(0, MemoryKeeper(self.folder, memories, self.restarts))
        every = self.config["checkpoint_every"]
        if arguments["enable_checkpointing"] is not False:
            interval = arguments["val_check_interval"]
            every = every or (interval if isinstance(interval, int) else DEFAULT_INTERVAL)
            # After a resume from another file, `last` must not stand for the abandoned iterations.
            at_once = self._resumes not in (None, (self.folder.path / LAST).resolve())
            last = LastCheckpoint(self.folder.path, every, at_once)
            callbacks = [StopCleanly(last), *callbacks, last]
        elif every is not None:
            raise ConfigError("checkpoint_every has no effect without trainer.enable_checkpointing")
        has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
        if arguments["enable_progress_bar"] is not False and not has_bar:
            callbacks.append(ScoreBar())
        return callbacks

    def _call_trainer(self) -> None:
        method = getattr(self.trainer, self.command)
        options: dict[str, Any] = {"ckpt_path": self.checkpoint}
        if self.command != "fit":
            options["verbose"] = self.verbose
        try:
            with ending_other_ranks(self.trainer):
                method(self.module, datamodule=self.data, **options)
        except MisconfigurationException as error:
            raise ConfigError(condense(str(error))) from error
        except EnvHubError as error:
            if ranks_of(self.trainer).failed_together and not self.trainer.is_global_zero:
                error.add_note(ALSO_ON_FIRST_RANK)
            raise
        except SystemExit as stop:  # Lightning exits with 0 on SIGTERM, and with 1 on Ctrl-C
            discard_closed_outputs()
            number = self.module.interrupts.received
            if not number and self.trainer.received_sigterm:
                number = signal.SIGTERM
            if not number and not isinstance(stop.__context__, KeyboardInterrupt):
                raise
            can_resume = self.trainer.is_global_zero and (self.folder.path / LAST).exists()
            raise RunStopped(number, can_resume) from None

    def _note_new_weights(self) -> None:
        """Record where the module's weights are from, for a later run of the same object."""
        if self.command == "fit" and self.trainer.global_step:
            self.module.policy_name = str(self.folder.path / LAST)
        elif self.checkpoint:
            self.module.policy_name = self.checkpoint
        else:
            return
        _trained.add(self.module)


def _make_trainer(arguments: dict[str, Any]) -> Trainer:
    """A Trainer that has float16 if it is asked for. On a CPU, Lightning would use bfloat16."""
    if str(arguments["precision"]) not in ("16", "16-mixed"):
        return Trainer(**arguments)
    trainer = Trainer(**{key: value for key, value in arguments.items() if key != "precision"})
    trainer.strategy.precision_plugin = MixedPrecision(
        "16-mixed", trainer.strategy.root_device.type
    )
    return trainer


def _own_checkpoint(checkpoint: str | None, folder: Path) -> Path | None:
    """The checkpoint's resolved path, if it is among the folder's own checkpoints."""
    if not checkpoint:
        return None
    path = Path(checkpoint).resolve()
    return path if path.is_relative_to((folder / LAST).parent.resolve()) else None


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value is None else [value]
