"""When a run's checkpoint is written."""

import signal
from pathlib import Path
from typing import Any

from lightning.fabric.plugins.environments.slurm import SLURMEnvironment
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Callback, Checkpoint
from lightning.pytorch.utilities.exceptions import SIGTERMException

from envhub.lightning_modules.checkpointing.interrupts import discard_closed_outputs
from envhub.lightning_modules.strategies.ddp import ranks_of

LAST = Path("checkpoints", "last.ckpt")


class LastCheckpoint(Checkpoint):
    """Keeps `checkpoints/last.ckpt` current: every so often, and at the end.

    Args:
        at_once: Also write it before the first iteration.
    """

    def __init__(self, folder: Path, every: int, at_once: bool = False) -> None:
        self._path = folder / LAST
        self._every = every
        self._saved_at = -1
        self._at_once = at_once

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        """The iteration before is now logged, stored and validated."""
        if self._at_once or (trainer.global_step and trainer.global_step % self._every == 0):
            self.save(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.save(trainer)
        pl_module.interrupts.remove()

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        pl_module.interrupts.remove()

    def save(self, trainer: Trainer) -> None:
        if self._saved_at != trainer.global_step and not trainer.fast_dev_run:  # type: ignore[attr-defined]
            trainer.save_checkpoint(self._path, weights_only=False)
            self._saved_at = trainer.global_step
            self._at_once = False


class StopCleanly(Callback):
    """Takes over the signals, and saves the run when one stops it.

    It runs before other callbacks, which a `Checkpoint` can't, so none of them can stop the save.
    """

    def __init__(self, checkpoint: LastCheckpoint) -> None:
        self._checkpoint = checkpoint

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        pl_module.interrupts.install(_requeue_signal(trainer))

    def on_train_batch_end(self, *_: Any) -> None:
        discard_closed_outputs()

    def on_validation_end(self, *_: Any) -> None:
        discard_closed_outputs()

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        discard_closed_outputs()
        interrupts = pl_module.interrupts
        if isinstance(exception, SIGTERMException):
            self._checkpoint.save(trainer)
        elif isinstance(exception, KeyboardInterrupt) and interrupts.is_clean:
            self._checkpoint.save(trainer)
            received = ranks_of(trainer).each(lambda: interrupts.received)
            interrupts.received = next(filter(None, received), None)
            if interrupts.received and interrupts.received == _requeue_signal(trainer):
                # Lightning would run this as the signal arrives, even in the middle of an update.
                trainer._signal_connector._slurm_sigusr_handler_fn(interrupts.received, None)  # type: ignore[arg-type]


def is_requeued(folder: Path) -> bool:
    """Whether Lightning would resume by itself, from the checkpoint that it wrote for SLURM."""
    return SLURMEnvironment.detect() and any(folder.glob("hpc_ckpt_*.ckpt"))


def _requeue_signal(trainer: Trainer) -> signal.Signals | None:
    cluster = trainer._accelerator_connector.cluster_environment
    requeues = isinstance(cluster, SLURMEnvironment) and cluster.auto_requeue
    return getattr(cluster, "requeue_signal", None) if requeues else None
