"""Keeping a run's changes to the process from outlasting it."""

import logging
import os
import random
import signal
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities import rank_zero_only

from envhub.processes.signals import STOP_SIGNALS

_VARIABLES = ("PL_GLOBAL_SEED", "PL_SEED_WORKERS", "CUBLAS_WORKSPACE_CONFIG")  # Lightning sets them
_CHATTY_LOGGERS = (
    "lightning.pytorch.utilities.rank_zero",
    "lightning.fabric.utilities.seed",
    "lightning.fabric.utilities.distributed",
)
_OUR_LOGGERS = ("envhub.lightning_modules", "envhub.integrations.transformers")
_EXPECTED_WARNINGS = (
    r".*module\(s\) in eval mode at the start of training",  # dropout is off on purpose
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",  # Lightning's own use of torch
    r"You're resuming from a checkpoint that ended before the epoch",  # and the place is restored
    r"Using ModelCheckpoint with manual optimization",
    r"`torch.distributed.\w+` is deprecated",  # DeepSpeed's use of torch
    r"FSDP2-wrapped module .* returned a view tensor",  # nothing changes it in place
    r"It is recommended to use `self.log\(.*sync_dist=True",  # all ranks have the same values
)


@contextmanager
def run_context() -> Iterator[None]:
    """Silence the notices and warnings that don't apply to a run, and restore the process after it.

    That covers the CPU's random generators, torch's flags, and the signal handlers: Lightning
    leaves Ctrl-C ignored if it comes while the model loads.
    """
    levels = dict.fromkeys(_CHATTY_LOGGERS, logging.WARNING)
    if getattr(rank_zero_only, "rank", 0):  # the other ranks would repeat the first one's warnings
        levels |= dict.fromkeys(_OUR_LOGGERS, logging.ERROR)
    with warnings.catch_warnings(), ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        stack.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
        stack.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        for name in _VARIABLES:
            stack.callback(_restore_variable, name, os.environ.get(name))
        for number in STOP_SIGNALS:
            stack.callback(_restore_handler, number, signal.getsignal(number))
        for name, level in levels.items():
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        for message in _EXPECTED_WARNINGS:
            warnings.filterwarnings("ignore", message)
        yield


def _restore_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _restore_handler(number: signal.Signals, handler: Any) -> None:
    if handler is not None and signal.getsignal(number) != handler:  # None: set outside Python
        signal.signal(number, handler)
