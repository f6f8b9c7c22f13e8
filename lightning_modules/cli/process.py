"""Settings for the whole process of a command that trains. A library may not make them."""

import logging
import warnings

from lightning.pytorch.utilities import rank_zero_only

from envhub.integrations.transformers.hardware import prepare_process

_CHATTY_LOGGERS = (
    "lightning.pytorch.utilities.rank_zero",
    *(f"lightning.fabric.utilities.{name}" for name in ("seed", "distributed")),
)
_EXPECTED_WARNINGS = (
    r".*module\(s\) in eval mode at the start of training",  # dropout is off on purpose
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",  # Lightning's own use of torch
    r".*args parameter is intended to run from within Python",
    r"You're resuming from a checkpoint that ended before the epoch",  # and the place is restored
    r"Using ModelCheckpoint with manual optimization",
    r"`torch.distributed.\w+` is deprecated",  # DeepSpeed's use of torch
    r"It is recommended to use `self.log\(.*sync_dist=True",  # all ranks have the same values
)


def prepare_command() -> None:
    prepare_process()
    for name in _CHATTY_LOGGERS:
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in _EXPECTED_WARNINGS:
        warnings.filterwarnings("ignore", message)
    if getattr(rank_zero_only, "rank", 0):  # the others would repeat the first one's warnings
        for name in ("lightning_modules", "integrations.transformers"):
            logging.getLogger(f"envhub.{name}").setLevel(logging.ERROR)
