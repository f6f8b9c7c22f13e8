"""A progress bar over a run's iterations, with its main metrics."""

import math
import sys
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

_SMOOTHING = 0.8  # an iteration has few tasks, so its own means jump about
_SECONDS_BETWEEN_LINES_IN_A_LOG = 30


class ScoreBar(ProgressBar):
    """Shows moving means of the module's `headline`, and prints each validation above them."""

    def __init__(self) -> None:
        super().__init__()
        self._bar: tqdm[Any] | None = None
        self._enabled = True
        self._means: dict[str, float] = {}

    def disable(self) -> None:
        self._enabled = False

    def enable(self) -> None:
        self._enabled = True

    def print(self, *args: Any, **kwargs: Any) -> None:
        if self._enabled:
            tqdm.write(" ".join(map(str, args)), file=sys.stderr)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        total = trainer.estimated_stepping_batches
        self._bar = tqdm(
            desc="Training",
            total=total if 0 < total < math.inf else None,
            initial=trainer.global_step,
            disable=not self._enabled,
            dynamic_ncols=True,
            miniters=1,
            mininterval=0.1 if sys.stderr.isatty() else _SECONDS_BETWEEN_LINES_IN_A_LOG,
        )

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *args: Any, **_: Any) -> None:
        for name in pl_module.headline:
            value = float(trainer.callback_metrics.get(f"train/{name}", 0.0))
            self._means[name] = _SMOOTHING * self._means.get(name, value) + (1 - _SMOOTHING) * value
        if self._bar is not None:
            self._bar.set_postfix({k: f"{v:.2f}" for k, v in self._means.items()}, refresh=False)
            self._bar.update()

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self._bar is not None:
            metrics = trainer.callback_metrics
            names = dict.fromkeys((*pl_module.headline, "score", "success"))
            shown = {name: metrics[f"val/{name}"] for name in names if f"val/{name}" in metrics}
            figures = ", ".join(f"{name} {value:.2f}" for name, value in shown.items())
            self.print(f"Iteration {trainer.global_step}, held out: {figures}")

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    on_exception = on_train_end
