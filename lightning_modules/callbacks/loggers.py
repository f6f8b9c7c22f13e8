"""What a run does for the user's own loggers, such as those of W&B and TensorBoard."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from envhub.io.redaction import shareable


class LogSettings(Callback):
    """Gives every logger the run's settings, under the keys that flags have, and without secrets.

    Args:
        stored: The run's config as it is stored, in which variables are unresolved.
    """

    def __init__(self, stored: dict[str, Any]) -> None:
        self._settings = shareable(_as_flags_name_it(stored))

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # Not later: TensorBoard keeps the first settings that it gets.
        for logger in trainer.loggers:
            logger.log_hyperparams(self._settings)


@contextmanager
def finishing_wandb_run() -> Iterator[None]:
    """Finish any W&B run that starts in the block, or the next `fit` would be added to it."""
    before = _wandb_run()
    exit_code = 1
    try:
        yield
        exit_code = 0
    finally:
        if (run := _wandb_run()) and run is not before:
            run.finish(exit_code)


def _wandb_run() -> Any:
    return getattr(sys.modules.get("wandb"), "run", None)


def _as_flags_name_it(config: Any) -> Any:
    """The config without its `init_args` levels, so that a key reads `model.optimizer.lr`."""
    if isinstance(config, list):
        return [_as_flags_name_it(item) for item in config]
    if not isinstance(config, dict):
        return config
    settings = dict(config)
    if "class_path" in settings:
        settings |= settings.pop("init_args", None) or {}
    return {str(key): _as_flags_name_it(value) for key, value in settings.items()}
