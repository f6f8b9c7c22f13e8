"""Making a checkpoint fit the run that resumes from it, in which the config has the last word."""

from collections.abc import Mapping
from typing import Any

from envhub.errors import ConfigError


def check_structure(saved: Mapping[str, Any], current: Mapping[str, Any]) -> None:
    """Reject a setting that the checkpoint's weights or optimizer state would silently undo."""
    for key, value in current.items():
        if saved.get(key, value) != value:
            raise ConfigError(
                f"{key} can't change with --ckpt_path: the checkpoint's run had {saved[key]}. To "
                "change it, start a new run from the saved model"
            )


def settle_progress(fit_loop: dict[str, Any], done: int, epoch_length: int) -> None:
    """Derive Lightning's counters from the iterations done, wherever the checkpoint was taken.

    An iteration that was only begun, or an epoch that was cut short, would put them off by one.
    """
    epochs, into_epoch = divmod(done, epoch_length)
    begun = epochs + 1 if into_epoch else epochs
    for span, batches in (("total", done), ("current", into_epoch)):
        counts = {"ready": begun, "started": begun, "processed": epochs, "completed": epochs}
        fit_loop["epoch_progress"][span] = counts
        for loop, count in (("epoch_loop", batches), ("epoch_loop.val_loop", 0)):
            fit_loop[f"{loop}.batch_progress"][span] = dict.fromkeys(counts, count)
            fit_loop[f"{loop}.batch_progress"]["is_last_batch"] = False
