"""The callbacks that fill a run's folder, and validate before and after training."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from envhub.agents import Episode, summarise
from envhub.io.terminal import printable
from envhub.lightning_modules.callbacks.held_out import files_digest, settings_digest
from envhub.lightning_modules.checkpointing.layout import STORE
from envhub.lightning_modules.checkpointing.run_folder import RunFolder
from envhub.lightning_modules.data.tasks import TaskBatch
from envhub.lightning_modules.strategies.ddp import ranks_of
from envhub.lightning_modules.strategies.sharded import ShardedStrategy
from envhub.lightning_modules.update.diagnostics import by_environment

_LABELS = {"val_before": "before", "val_after": "after", "val": "val", "test": "test"}
_NOT_SHOWN = ("turns", "model_calls", "invalid", "cut_off")


class RunRecorder(Callback, ABC):
    """Validates before and after training, and writes the models and the summary.

    Args:
        folder: The run's folder.
        config: The run's config. A resumed run keeps its first score only if the settings that
            the score depends on are unchanged.
        save_every: Iterations between the models that are kept on the way, if any.
    """

    def __init__(self, folder: RunFolder, config: dict[str, Any], save_every: int | None) -> None:
        self._folder = folder
        self._config = config
        self._save_every = save_every
        self._digests = {"setup": settings_digest(config), "content": ""}
        self._result: dict[str, Any] = {}

    @abstractmethod
    def _describe(self) -> Iterator[str]:
        """The lines of the report that give the held-out results."""

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        self._folder.check(pl_module.inputs, ranks_of(trainer))

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._folder.open(trainer.global_step)
        self._folder.write_settings(pl_module.policy.play_settings)
        if isinstance(trainer.strategy, ShardedStrategy):  # each rank saves a part of a checkpoint
            self._folder.check_shared()
        if not trainer.limit_val_batches:
            return
        load = trainer.datamodule.val_dataloader
        self._digests["content"] = ranks_of(trainer).first(lambda: self._digest_files(load()))
        before = self._folder.summary.get("val_before", {})
        if any(before.get(key, "") != digest for key, digest in self._digests.items()):
            self._validate(trainer, pl_module)
            resumed = {"resumed": True} if trainer.global_step else {}
            replaced = {"val_replaced": before} if before else {}
            self._folder.update_summary(val_before=self._result | resumed, **replaced)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, *_: Any) -> None:
        if self._save_every and trainer.global_step % self._save_every == 0:
            folder = self._folder.path / f"models/iteration-{trainer.global_step}"
            pl_module.policy.save(folder, any_folder=True)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        pl_module.policy.save(self._folder.model, any_folder=True)
        after = {}
        if trainer.limit_val_batches:
            self._validate(trainer, pl_module)
            after["val_after"] = self._result
        self._folder.update_summary(**after, iterations=trainer.global_step)

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        if not self._folder.is_open:  # no iteration was left, but the model may not be saved yet
            trainer.strategy.model_to_device()
            self.on_train_start(trainer, pl_module)
            self.on_train_end(trainer, pl_module)

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit":
            self._folder.open()

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, *args: Any, **kwargs: Any
    ) -> None:
        if not trainer.sanity_checking:
            self._store(trainer, outputs["episodes"], outputs.get("measured", {}))

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit":
            weights = str(trainer.ckpt_path or pl_module.policy_name)
            self._folder.update_summary(**{_phase(trainer): self._result}, weights=weights)

    on_test_start = on_validation_start
    on_test_batch_end = on_validation_batch_end
    on_test_end = on_validation_end

    @property
    def faults(self) -> int:
        """How many episodes of the latest validation faulted."""
        return int(self._result.get("faults", 0))

    def report(self) -> str:
        """The text that a run prints at its end: the results, and where its files are."""
        lines = [*self._describe()]
        summary = self._folder.summary
        trained = self._folder.path.parent / "model"  # `validate` and `test` write to subfolders
        before = summary.get("val_before", {})
        if before.get("resumed"):
            why = ", as what is held out may have changed" if "val_replaced" in summary else ""
            lines.append(
                f"`before` was measured anew when the run resumed at iteration "
                f"{before['iteration']}{why}. It is not the untrained model's."
            )
        if "iterations" in summary:
            lines.append(f"Model saved in {self._folder.model}")
        elif trained.is_dir() and not _is_inside(summary["weights"], trained.parent):
            lines.append(f"That is not this run's model. For it, add --model.policy {trained}")
        shown = "curves and episodes" if (self._folder.path / STORE).exists() else "curves"
        folder = shlex.quote(str(self._folder.path))
        return "\n".join([*lines, f"To see the {shown}: envhub view {folder}"])

    def _results(self) -> Iterator[tuple[str, dict[str, Any], str]]:
        """Each held-out result in the summary, with its label and the weights that gave it."""
        summary = self._folder.summary
        for key, label in _LABELS.items():
            if result := summary.get(key):
                yield label, result, summary.get("weights", f"iteration {result['iteration']}")

    def _breakdown(self, *kinds: str) -> Iterator[str]:
        """A table of the success rate in each part of the results, such as a type of task."""
        columns = {
            label: {name: part for kind in kinds for name, part in result.get(kind, {}).items()}
            for label, result, _ in self._results()
        }
        sizes = {name: p["episodes"] for parts in columns.values() for name, p in parts.items()}
        if len(sizes) < 2:
            return
        yield "Success in each part of what was held out:"
        yield "".join(f"{label:>8}" for label in columns) + "  episodes"
        for name, size in sizes.items():
            rates = (f"{c[name]['success']:.2f}" if name in c else "-" for c in columns.values())
            yield "".join(f"{rate:>8}" for rate in rates) + f"{size:>10}  {printable(name)}"
        yield ""

    def _digest_files(self, held_out: Any) -> str:
        if isinstance(held_out, TaskBatch):
            return files_digest(self._config, held_out, None)
        return files_digest(self._config, held_out.tasks, held_out.samples)

    def _validate(self, trainer: Any, pl_module: Any) -> None:
        """Validate outside Lightning's schedule, unless this iteration has just been validated."""
        if self._result.get("iteration") != trainer.global_step:
            result = pl_module.evaluate(trainer.datamodule.val_dataloader())
            self._store(trainer, result.episodes, result.measured)
            metrics = result.metrics("val")
            for logger in trainer.loggers:
                logger.log_metrics(metrics, trainer.global_step)

    def _store(
        self, trainer: Trainer, episodes: Sequence[Episode], means: dict[str, float]
    ) -> None:
        """Keep a validation's figures as the latest result, and store its episodes."""
        figures: dict[str, Any] = dict(means)
        ranks = ranks_of(trainer)
        if ranks.first(lambda: bool(episodes)):  # the other ranks have none
            self._folder.store(episodes, _phase(trainer), trainer.global_step)
            figures |= ranks.first(lambda: _figures(episodes))
        self._result = figures | {"iteration": trainer.global_step} | self._digests


class EpisodeRecorder(RunRecorder):
    """The recorder for RL, which also stores every episode."""

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        super().on_train_start(trainer, pl_module)
        step = trainer.global_step
        interval = trainer.val_check_interval
        is_due = isinstance(interval, int) and step % interval == 0
        if is_due and trainer.limit_val_batches and not self._folder.has_episodes("val", step):
            self._validate(trainer, pl_module)  # the run was stopped just before it

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, *_: Any) -> None:
        self._folder.store(outputs["episodes"], "train", trainer.global_step)
        super().on_train_batch_end(trainer, pl_module, outputs)

    def _describe(self) -> Iterator[str]:
        yield from self._breakdown("envs", "task_types", "roles")
        if latest := self._result:
            yield f"On {latest['episodes']} held-out tasks, from {printable(latest['source'])}:"
        for label, result, weights in self._results():
            figures = f"score {result['score']:.2f}  success {result['success']:.2f}"
            yield f"  {label:<6}  {figures}  ({weights}{caveats_of(result)})"


class LossRecorder(RunRecorder):
    """The recorder for SFT and DPO."""

    def _describe(self) -> Iterator[str]:
        yield from self._breakdown("envs")
        results = [*self._results()]
        yield "On what was held out:" if results else "Nothing was held out."
        for label, result, weights in results:
            shown = (name for name in result if name not in _NOT_SHOWN)
            figures = (f"{k} {result[k]:.3f}" for k in shown if isinstance(result[k], float))
            yield f"  {label:<6}  {'  '.join(figures)}  ({weights}{caveats_of(result)})"


def _figures(episodes: Sequence[Episode]) -> dict[str, Any]:
    envs = {name: asdict(summarise(part)) for name, part in by_environment(episodes).items()}
    return asdict(summarise(episodes)) | {"envs": envs}


def caveats_of(result: dict[str, Any]) -> str:
    """What a reader must know to weigh a result, as clauses that each start with a semicolon."""
    text = ""
    if counts := [f"{result[name]} {name}" for name in ("failures", "faults") if result.get(name)]:
        text += f"; {' and '.join(counts)} count as unsolved"
    if result.get("cut_off"):
        text += f"; {result['cut_off']:.1%} of the replies were cut off"
    if result.get("look_ahead"):
        text += f"; with look-ahead by {result['look_ahead']}"
    return text


def _phase(trainer: Trainer) -> str:
    return "test" if trainer.testing else "val"


def _is_inside(path: str, folder: Path) -> bool:
    return Path(path).resolve().is_relative_to(folder.resolve())
