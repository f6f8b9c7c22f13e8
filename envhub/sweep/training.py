"""Checking a setting, and training it with one seed. Only this part of a sweep needs torch."""
# ruff: noqa: E402

from envhub.extras import require_extra

require_extra("train", "A sweep")

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envhub.errors import ConfigError, EnvHubError, config_errors_of
from envhub.integrations.sweeps.folder import SweepRun
from envhub.io.redaction import storable, unresolved
from envhub.io.terminal import printable
from envhub.pipeline.fingerprints import Fingerprints, short_hash
from envhub.processes.startup import escape_unencodable_output, lasting_imports
from envhub.sweep.grid import Setting

with lasting_imports():
    from envhub.integrations.transformers.hardware import prepare_process
    from envhub.lightning_modules import fit
    from envhub.lightning_modules.callbacks.memories import memories_in
    from envhub.lightning_modules.config.sources import Sources
    from envhub.lightning_modules.training.process import run_context
    from envhub.lightning_modules.training.run import TrainingRun
    from envhub.lightning_modules.training.training_cli import TrainingCLI

_ANY_FOLDER = "<run>"  # so that a setting which refers to its run's folder has one digest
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
        with config_errors_of(f"setting {setting.name}"), run_context():
            files = [flag for file in setting.configs for flag in Sources.of(file, (), {}).flags]
            flags = [*files, *setting.flags]
            run = _built(flags)
            _check_for_a_sweep(run)
            data = short_hash([run.config["data"], bool(run.trainer.limit_val_batches)])
            _set_up(run, with_data=data not in opened)
            opened.add(data)
            digest = _digest(run, fingerprints)  # only now, since opening data may unpack it
        if digest in checked:
            raise ConfigError(f"{checked[digest].name} and {setting.name} are the same setting")
        values = _without(_PER_RUN, dict(_flattened(storable(run.stored_config))))
        uses_gpus = run.trainer.strategy.root_device.type == "cuda"
        ranks = run.trainer.num_devices
        checked[digest] = CheckedSetting(setting.name, flags, values, digest, ranks, uses_gpus)
    return list(checked.values())


def train(setting: CheckedSetting, seed: int, folder: Path, fingerprints: Fingerprints) -> None:
    """Start or resume a run, unless its setting is no longer the one that was checked."""
    with run_context():
        digest = _digest(_built(setting.flags), fingerprints)
    if digest != setting.digest:
        raise ConfigError("its config, or a file that it names, changed after the sweep began")
    trainer = {"default_root_dir": folder}
    fit(None, setting.flags, seed_everything=seed, trainer=trainer, ckpt_path="last")


def train_with_log(
    setting: CheckedSetting, run: SweepRun, fingerprints: Fingerprints, device: int
) -> None:
    """Train, and print to the run's log. This needs a process of its own."""
    with run.log.open("ab") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    escape_unencodable_output()
    prepare_process()
    try:
        train(setting, run.seed, run.folder, fingerprints)
    except EnvHubError as error:
        print(f"error: {printable(unresolved(str(error)))}", file=sys.stderr)
        raise


def _built(flags: Sequence[str]) -> TrainingRun:
    return TrainingCLI(Sources([*flags, f"--trainer.default_root_dir={_ANY_FOLDER}"])).run


def _check_for_a_sweep(run: TrainingRun) -> None:
    for path in memories_in(run.config["model"]):
        if not path.startswith(_ANY_FOLDER):
            raise ConfigError(
                f"all runs would share the memory {path}: for one each, make its path "
                "${trainer.default_root_dir}/memory.sqlite"
            )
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


def _set_up(run: TrainingRun, with_data: bool) -> None:
    """Call the hooks with which a run starts. They check what can't work together."""
    trainer: Any = run.trainer
    trainer.datamodule = run.data
    run.data.trainer = run.module.trainer = trainer
    try:
        if with_data:
            run.data.setup("fit")
        run.module.setup("fit")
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
