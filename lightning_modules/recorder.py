"""The callback that fills a run's folder, and validates before and after training."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from envhub.agents.evaluation import summarise
from envhub.agents.records import Episode
from envhub.agents.views import as_text
from envhub.lightning_modules.ddp import ranks_of
from envhub.lightning_modules.deepspeed import DeepSpeed
from envhub.lightning_modules.diagnostics import by_environment, episode_metrics
from envhub.lightning_modules.run_folder import RunFolder
from envhub.terminal import printable

_LABELS = {"val_before": "before", "val_after": "after", "val": "val", "test": "test"}


class Recorder(Callback):
    """Stores every episode, and at the end the model and the summary.

    Args:
        setup: A digest of all that a held-out score depends on, apart from the weights. A resumed
            run keeps its first score only if this is unchanged.
    """

    def __init__(self, folder: RunFolder, setup: str) -> None:
        self._folder, self._setup = folder, setup
        self._validated_at: int | None = None
        self._held_out: Sequence[Episode] = ()

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        self._folder.check(pl_module.inputs, ranks_of(trainer))

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._folder.open()
        if isinstance(trainer.strategy, DeepSpeed):  # each rank writes a part of a checkpoint
            self._folder.check_shared()
        summary = self._folder.summary
        if summary.get("val_before", {}).get("setup") != self._setup:
            summary.pop("val_before", None)
            if self._validate(trainer, pl_module):
                self._folder.update_summary(val_before=self._result(trainer))
        step, interval = trainer.global_step, trainer.val_check_interval
        is_due = isinstance(interval, int) and step % interval == 0
        if is_due and trainer.limit_val_batches and not self._folder.has_episodes("val", step):
            self._validate(trainer, pl_module)  # the run was stopped just before it

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, *_: Any) -> None:
        self._folder.store(outputs["episodes"], "train", trainer.global_step)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        pl_module.policy.save(self._folder.model)
        after = {"val_after": self._result(trainer)} if self._validate(trainer, pl_module) else {}
        self._folder.update_summary(**after, iterations=trainer.global_step)

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        if not self._folder.is_open:  # no iteration was left, but the model may not be saved yet
            trainer.strategy.model_to_device()
            self.on_train_start(trainer, pl_module)
            self.on_train_end(trainer, pl_module)

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit":
            self._folder.open()

    on_test_start = on_validation_start

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, *_: Any
    ) -> None:
        if trainer.sanity_checking:
            return
        phase = "test" if trainer.testing else "val"
        self._keep(trainer, phase, outputs["episodes"])
        if trainer.state.fn != "fit":
            weights = str(trainer.ckpt_path or pl_module.policy_name)
            self._folder.update_summary(**{phase: self._result(trainer)}, weights=weights)

    def on_test_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, *_: Any) -> None:
        self.on_validation_batch_end(trainer, pl_module, outputs)

    def report(self) -> str:
        """The closing words of a run: one episode, the figures, and where things are."""
        lines, summary = [], self._folder.summary
        if finished := [episode for episode in self._held_out if not episode.faulted]:
            lines += ["A held-out episode:", printable(as_text(finished[0])), ""]
            lines.append(f"On {len(finished)} held-out tasks, from {summarise(finished).source}:")
        for key, label in _LABELS.items():
            if result := summary.get(key):
                figures = f"score {result['score']:.2f}  success {result['success']:.2f}"
                weights = summary.get("weights", f"iteration {result['iteration']}")
                faults = f"; {result['faults']} faults left out" if result["faults"] else ""
                search = f"; with look-ahead by {result['look_ahead']}" * bool(result["look_ahead"])
                lines.append(f"  {label:<6}  {figures}  ({weights}{faults}{search})")
                for name, kind in (result["envs"] | result["task_types"] | result["roles"]).items():
                    lines.append(f"    {kind['success']:.2f} of {kind['episodes']:<4} {name}")
        run = self._folder.path.parent
        if "iterations" in summary:
            lines.append(f"Model saved in {self._folder.model}")
        elif (run / "model").is_dir() and not _is_inside(summary["weights"], run):
            lines.append(
                f"That is not this run's model. For it, add --model.policy {run / 'model'}"
            )
        return "\n".join([*lines, f"Metrics and episodes are in {self._folder.path}"])

    def _validate(self, trainer: Any, pl_module: Any) -> bool:
        """Validate outside Lightning's schedule, unless that is off or has just been done."""
        if trainer.limit_val_batches and self._validated_at != trainer.global_step:
            episodes = pl_module.evaluate(trainer.datamodule.held_out("val"))
            self._keep(trainer, "val", episodes)
            for logger in trainer.loggers:
                logger.log_metrics(episode_metrics("val", episodes), trainer.global_step)
        return bool(trainer.limit_val_batches)

    def _keep(self, trainer: Trainer, phase: str, episodes: Sequence[Episode]) -> None:
        self._folder.store(episodes, phase, trainer.global_step)
        self._held_out, self._validated_at = episodes, trainer.global_step

    def _result(self, trainer: Trainer) -> dict[str, Any]:
        facts = {"iteration": trainer.global_step, "setup": self._setup}
        envs = {
            name: asdict(summarise(own)) for name, own in by_environment(self._held_out).items()
        }
        return asdict(summarise(self._held_out)) | facts | {"envs": envs}


def _is_inside(path: str, folder: Path) -> bool:
    return Path(path).resolve().is_relative_to(folder.resolve())
