"""When a run's checkpoint is written."""

from pathlib import Path
from typing import Any

from lightning.fabric.plugins.environments.slurm import SLURMEnvironment
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Callback, Checkpoint
from lightning.pytorch.utilities.exceptions import SIGTERMException

from envhub.lightning_modules.checkpointing.interrupts import discard_closed_outputs
from envhub.lightning_modules.checkpointing.layout import LAST
from envhub.lightning_modules.lightning_internals import requeue, requeue_signal
from envhub.lightning_modules.strategies.ddp import ranks_of


class LastCheckpoint(Checkpoint):
    """Writes `checkpoints/last.ckpt` at regular intervals, and at the end.

    Args:
        folder: The run's folder.
        every: Iterations between checkpoints.
        at_once: Also write it before the first iteration.
    """

    def __init__(self, folder: Path, every: int, at_once: bool = False) -> None:
        self._path = folder / LAST
        self._every = every
        self._saved_at = -1
        self._at_once = at_once

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        """Save here, where the previous iteration has been logged, stored and validated."""
        if self._at_once or (trainer.global_step and trainer.global_step % self._every == 0):
            self.save(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.save(trainer)
        pl_module.interrupts.remove()

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        pl_module.interrupts.remove()

    def save(self, trainer: Any) -> None:
        """Write the checkpoint, unless this iteration already has one."""
        if self._saved_at != trainer.global_step and not trainer.fast_dev_run:
            trainer.save_checkpoint(self._path, weights_only=False)
            self._saved_at = trainer.global_step
            self._at_once = False


class StopCleanly(Callback):
    """Takes over the signals, and saves the run when one stops it.

    Lightning runs every `Checkpoint` last. This callback runs first, so no other prevents the save.
    """

    def __init__(self, checkpoint: LastCheckpoint) -> None:
        self._checkpoint = checkpoint

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        pl_module.interrupts.install(requeue_signal(trainer))

    def on_train_batch_end(self, *args: Any, **kwargs: Any) -> None:
        discard_closed_outputs()

    on_validation_end = on_train_batch_end

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        discard_closed_outputs()
        interrupts = pl_module.interrupts
        if isinstance(exception, SIGTERMException):
            self._checkpoint.save(trainer)
        elif isinstance(exception, KeyboardInterrupt) and interrupts.is_clean:
            self._checkpoint.save(trainer)
            received = ranks_of(trainer).each(lambda: interrupts.received)
            interrupts.received = next(filter(None, received), None)
            if interrupts.received and interrupts.received == requeue_signal(trainer):
                # Lightning would run this as the signal arrives, even in the middle of an update.
                requeue(trainer, interrupts.received)


def is_requeued(folder: Path) -> bool:
    """Whether Lightning would resume by itself, from the checkpoint that it wrote for SLURM."""
    return SLURMEnvironment.detect() and any(folder.glob("hpc_ckpt_*.ckpt"))
