"""Checking a setting, and training it with one seed. Only this part of a sweep needs torch."""
# ruff: noqa: E402

from envhub.extras import require_extra

require_extra("train", "A sweep")

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from envhub.errors import ConfigError, EnvHubError
from envhub.integrations.sweeps.folder import SweepRun
from envhub.io.redaction import storable, unresolved
from envhub.io.terminal import printable
from envhub.pipeline.fingerprints import Fingerprints, short_hash
from envhub.processes.startup import escape_unencodable_output, lasting_imports
from envhub.sweep.grid import Setting

with lasting_imports():
    from envhub.integrations.transformers.hardware import prepare_process
    from envhub.lightning_modules import TaskDataModule, fit
    from envhub.lightning_modules.config.sources import Sources
    from envhub.lightning_modules.training.process import run_context
    from envhub.lightning_modules.training.run import TrainingRun
    from envhub.lightning_modules.training.training_cli import TrainingCLI

_PER_RUN = ("seed_everything", "trainer.default_root_dir")
_HARMLESS = ("checkpoint_every", "trainer.enable_progress_bar")


@dataclass(frozen=True)
class CheckedSetting:
    """A setting that can run.

    Attributes:
        flags: The flags of `fit`, without a seed or a folder.
        values: Its resolved config by dotted keys, without secrets.
        digest: A digest of that config, and of the user's files and code that it names.
        ranks: How many processes a run has.
        uses_gpus: Whether each of them has a GPU.
    """

    name: str
    flags: list[str]
    values: dict[str, Any]
    digest: str
    ranks: int
    uses_gpus: bool


def check_settings(grid: Sequence[Setting], fingerprints: Fingerprints) -> list[CheckedSetting]:
    """Build each setting's objects and open its environments. It loads no model."""
    checked = dict[str, CheckedSetting]()
    opened = set[str]()
    for setting in grid:
        with _naming(setting.name), run_context():
            files = [flag for file in setting.configs for flag in Sources.of(file, (), {}).flags]
            flags = [*files, *setting.flags]
            run = TrainingCLI(Sources(flags)).run
            _check_trainer(run)
            data = short_hash([run.config["data"], bool(run.trainer.limit_val_batches)])
            if data not in opened:
                _open_environments(run)
                opened.add(data)
            digest = _digest(run, fingerprints)
        if digest in checked:
            raise ConfigError(f"{checked[digest].name} and {setting.name} are the same setting")
        values = _without(_PER_RUN, dict(_flattened(storable(run.stored_config))))
        uses_gpus = run.trainer.strategy.root_device.type == "cuda"
        ranks = run.trainer.num_devices
        checked[digest] = CheckedSetting(setting.name, flags, values, digest, ranks, uses_gpus)
    return list(checked.values())


def train(setting: CheckedSetting, run: SweepRun, fingerprints: Fingerprints, device: int) -> None:
    """Start or resume a run, and print to its log. This needs a process of its own."""
    with run.log.open("ab") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    escape_unencodable_output()
    prepare_process()
    try:
        with run_context():
            digest = _digest(TrainingCLI(Sources(setting.flags)).run, fingerprints)
        if digest != setting.digest:
            raise ConfigError("its config, or a file that it names, changed after the sweep began")
        own = dict(zip(_PER_RUN, (run.seed, run.folder), strict=True))
        fit(None, setting.flags, ckpt_path="last", **own)
    except EnvHubError as error:
        print(f"error: {printable(unresolved(str(error)))}", file=sys.stderr)
        raise


def _check_trainer(run: TrainingRun) -> None:
    trainer = run.config["trainer"]
    if all(trainer[key] in (None, -1) for key in ("max_steps", "max_epochs", "max_time")):
        raise ConfigError("it would never end: set trainer.max_steps or trainer.max_epochs")
    if trainer["fast_dev_run"]:
        raise ConfigError("trainer.fast_dev_run leaves no result: set a low trainer.max_steps")
    if trainer["num_nodes"] > 1:
        raise ConfigError("a sweep runs on one machine: trainer.num_nodes must be 1")
    if isinstance(trainer["devices"], list) or "," in str(trainer["devices"]):
        raise ConfigError(
            "a sweep chooses each run's GPUs: make trainer.devices a count, and say which GPUs it "
            "may use with CUDA_VISIBLE_DEVICES"
        )


def _open_environments(run: TrainingRun) -> None:
    if isinstance(run.data, TaskDataModule):
        try:
            run.data.train_dataloader()
            if run.trainer.limit_val_batches:
                run.data.check_held_out("val")
        finally:
            run.data.teardown("fit")


def _digest(run: TrainingRun, fingerprints: Fingerprints) -> str:
    config = run.scored_config
    values = _without((*_PER_RUN, *_HARMLESS), dict(_flattened(config)))
    # The Trainer's paths, such as a logger's, are where runs write. Their content must not count.
    files = fingerprints.of_settings("fit", {key: config[key] for key in ("model", "data")})
    return short_hash([values, files, fingerprints.of_code(config)])[:10]


def _flattened(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Each value by the key that a flag has for it. A class's name is its parent key's value."""
    if not (isinstance(value, dict) and value):
        yield key, value
        return
    for name, item in value.items():
        is_skipped = name in ("class_path", "init_args")
        if name != "init_args" or item:
            yield from _flattened(item, key if is_skipped else f"{key}.{name}".lstrip("."))


def _without(keys: Sequence[str], values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in keys}


@contextmanager
def _naming(setting: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"setting {setting}: {error}") from error
