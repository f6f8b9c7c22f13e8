"""The private parts of Lightning that a run needs. pyproject.toml bounds its version for these."""

import atexit
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.fabric.plugins.environments.slurm import SLURMEnvironment
from lightning.pytorch import LightningDataModule, LightningModule, Trainer


def requeue_signal(trainer: Trainer) -> signal.Signals | None:
    """The signal on which the job is to be requeued, or None if it is no such SLURM job."""
    cluster = trainer._accelerator_connector.cluster_environment
    if isinstance(cluster, SLURMEnvironment) and cluster.auto_requeue:
        return cluster.requeue_signal
    return None


def requeue(trainer: Trainer, signal_number: int) -> None:
    """Write the checkpoint from which Lightning resumes a SLURM job, and requeue the job."""
    trainer._signal_connector._slurm_sigusr_handler_fn(signal_number, None)  # type: ignore[arg-type]


def saved_hyperparameters(owner: LightningModule | LightningDataModule) -> list[dict[str, Any]]:
    """The mappings that `save_hyperparameters` filled. The public `hparams_initial` is a copy."""
    return [vars(owner)[name] for name in ("_hparams", "_hparams_initial") if vars(owner).get(name)]


@contextmanager
def ending_other_ranks(trainer: Trainer) -> Iterator[None]:
    """If the block raises, kill at exit the ranks that this process started, which would hang.

    This reaches into Lightning's private launcher. Its thread watches the list `procs`, and would
    answer the public `kill` by killing this process too, before it has reported the error.
    """
    try:
        yield
    except BaseException:
        started = getattr(trainer.strategy.launcher, "procs", [])
        while started:
            atexit.register(started.pop().kill)
        raise
