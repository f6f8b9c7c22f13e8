"""What training a policy takes in Lightning, whatever the loss: models, steps and checkpoints."""

import math
import random
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import Tensor
from torch.optim import Optimizer

from envhub.agents.prompting.play_settings import PlaySettings
from envhub.agents.sampling.seeds import derive_seed
from envhub.errors import ConfigError, ModelError, check_count, check_range
from envhub.integrations.ranks import Ranks
from envhub.integrations.saved_settings import Following
from envhub.lightning_modules.checkpointing.interrupts import Interrupts
from envhub.lightning_modules.checkpointing.resume import check_structure, settle_progress
from envhub.lightning_modules.inheritance import inherited_from
from envhub.lightning_modules.models.spec import ModelSpec
from envhub.lightning_modules.strategies.ddp import DDP, ranks_of
from envhub.lightning_modules.strategies.deepspeed import DeepSpeed
from envhub.lightning_modules.update.diagnostics import SkippedSteps
from envhub.lightning_modules.update.learner import Learner
from envhub.lightning_modules.update.optimizers import try_out
from envhub.lightning_modules.update.schedule import Schedule

DTYPES = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16}


class PolicyModule(LightningModule):
    """An iteration is `_begin_iteration`, any steps of the `learner`, and `_end_iteration`."""

    data_kind: ClassVar[type[LightningDataModule]]
    headline: ClassVar[tuple[str, ...]]
    """The metrics that the progress bar shows."""

    following: Following = "all"
    """Which of the settings that the policy, or the data set, carries are followed."""

    configured: PlaySettings | None = None
    """What the command line's config says. It can describe parts that their objects can't."""

    def __init__(
        self,
        blueprint: ModelSpec,
        optimizer: Callable[[Iterable[Tensor]], Optimizer],
        schedule: Schedule,
        max_grad_norm: float | None,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        if max_grad_norm is not None:
            check_range("max_grad_norm", max_grad_norm, 1e-12)
        self._trial = try_out(optimizer)
        critic = blueprint.critic
        self._settings = [self._trial.settings]
        if critic:
            self._settings.append(
                self._settings[0] | ({} if critic.lr is None else {"lr": critic.lr})
            )
        self._optimizer_structure = {
            "model.optimizer": self._trial.name,
            "model.freeze_embeddings": blueprint.freeze_embeddings,
            "model.freeze_layers": blueprint.freeze_layers,
        }
        self._blueprint = blueprint
        self._make_optimizer = optimizer
        self._schedule = schedule
        self.max_grad_norm = max_grad_norm
        self._seed = torch.initial_seed()
        self.ranks = Ranks()
        self.policy_name = blueprint.inputs.get("policy", "a random model")
        self.inputs = blueprint.inputs
        self.interrupts = Interrupts()
        self._skipped = SkippedSteps()

    def on_fit_start(self) -> None:
        if len({*self.ranks.each(lambda: bool(self.trainer.ckpt_path))}) > 1:
            raise ConfigError(
                "only some ranks see the last checkpoint: copy it to every machine, or put "
                "trainer.default_root_dir on a file system that they share"
            )
        settings = self._play_settings()
        start = inherited_from(self._blueprint.policy)
        trained_on = {*settings.trained_on, *(start.settings.trained_on if start else ())}
        self.policy.play_settings = replace(settings, trained_on=sorted(trained_on))

    def _play_settings(self) -> PlaySettings:
        """How the model that this run makes is to be played."""
        return self.configured or PlaySettings()

    def _step(self, loss: float) -> dict[str, float]:
        """Apply the gradient of `loss`, unless either is not finite."""
        norm = self.learner.step(math.isfinite(loss))
        self._skipped.note(finite := math.isfinite(loss + norm), self.global_step + 1)
        return {"grad_norm": norm, "skipped_steps": not finite}

    def _begin_iteration(self) -> int:
        """Returns the iteration's seed, and seeds the global generators for users' code with it.

        So they have no state to restore, and nothing between iterations can disturb them.
        """
        seed = derive_seed(self._seed, self.global_step)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.manual_seed(seed % 2**63)
        factor = self._schedule(self.global_step, self.trainer.max_steps)
        for group, settings in zip(self._optimizer.param_groups, self._settings, strict=True):
            group["lr"] = settings["lr"] * factor
        return seed

    @cached_property
    def learner(self) -> Learner:
        strategy = self.trainer.strategy
        sharded = strategy.learner if isinstance(strategy, DeepSpeed) else None
        return sharded or Learner(
            self._optimizer, self.max_grad_norm, self.ranks, self.manual_backward
        )

    def _end_iteration(self) -> float:
        """Returns the policy's learning rate in it.

        Lightning's `global_step` counts steps through its wrapper. With no gradients, this one
        changes no weight, and makes it count iterations.
        """
        wrapper: Any = self.optimizers()
        wrapper.step()
        return float(self._optimizer.param_groups[0]["lr"])

    def _record(self, metrics: dict[str, float]) -> None:
        values = {name: float(value) for name, value in metrics.items()}
        self.log_dict(values | {"step": float(self.global_step)}, batch_size=1)

    @property
    def _optimizer(self) -> Optimizer:
        return self.trainer.optimizers[0]

    def setup(self, stage: str) -> None:
        check_trainer(self.trainer)
        self.ranks = ranks_of(self.trainer)
        if stage != "fit":
            return
        vars(self).pop("learner", None)  # each fit has a new optimiser
        if isinstance(self.trainer.strategy, DeepSpeed) and not self._trial.elementwise:
            raise ConfigError(
                f"model.optimizer {self._trial.name} needs whole matrices, which DeepSpeed cuts up"
            )
        interval = self.trainer.val_check_interval
        decays = self._schedule.decay != "constant"
        if self.trainer.check_val_every_n_epoch and (interval or 0) > self._epoch_length():
            raise ConfigError(
                "trainer.check_val_every_n_epoch needs trainer.val_check_interval: 1.0"
            )
        if decays and not self._schedule.iterations and self.trainer.max_steps < 0:
            raise ConfigError("schedule.decay needs trainer.max_steps or schedule.iterations")

    def configure_model(self) -> None:
        if not hasattr(self, "model"):
            strategy = self._trainer and self._trainer.strategy
            dtype = strategy.weights_dtype if isinstance(strategy, DeepSpeed) else torch.float32
            self.networks, self._structure = self._blueprint.build(self._seed, self.ranks, dtype)
            self.policy = self.networks.policy
            self.model = self.policy.model
            self.critic = self.networks.critic

    def configure_optimizers(self) -> Optimizer:
        optimizer = self._make_optimizer([p for p in self.model.parameters() if p.requires_grad])
        if self.critic:
            weights = [p for p in self.critic.parameters() if p.requires_grad]
            optimizer.add_param_group({"params": weights} | self._settings[1])
        return optimizer

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        for name in self.unsaved_weights:
            checkpoint["state_dict"].pop(name, None)
        weights = checkpoint["state_dict"].values()
        if not all(self.ranks.each(lambda: all(weight.isfinite().all() for weight in weights))):
            raise ModelError("the weights are no longer finite, so the last checkpoint stays")
        checkpoint["structure"] = self._structure | self._optimizer_structure

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "structure" not in checkpoint:
            raise ConfigError("the checkpoint is not from an EnvHub run")
        check_structure(checkpoint["structure"], self._structure)
        own = self.state_dict()
        checkpoint["state_dict"] |= {name: own[name] for name in self.unsaved_weights}
        if not self._trainer or self.trainer.state.fn != "fit":
            return
        check_structure(checkpoint["structure"], self._optimizer_structure)
        if "optimizer_states" not in checkpoint:
            raise ConfigError("the checkpoint has only weights, so training can't go on from it")
        for state in checkpoint["optimizer_states"][0]["state"].values():
            if missing := self._trial.state - state.keys():
                raise ConfigError(
                    f"model.optimizer can't change with --ckpt_path to need {min(missing)}"
                )
        settle_progress(
            checkpoint["loops"]["fit_loop"], checkpoint["global_step"], self._epoch_length()
        )
        groups = checkpoint["optimizer_states"][0]["param_groups"]
        for group, settings in zip(groups, self._settings, strict=True):
            group |= settings  # or the saved betas and weight decay would win over the config's

    def _epoch_length(self) -> int:
        length = len(self.trainer.datamodule.train_dataloader())  # type: ignore[attr-defined]
        limit = self.trainer.limit_train_batches
        return max(min(length, limit) if isinstance(limit, int) else int(length * limit), 1)

    @property
    def unsaved_weights(self) -> list[str]:
        """Under adapters, a checkpoint need not repeat a model that `policy` gives again."""
        if not self._blueprint.lora or not isinstance(self._blueprint.policy, str):
            return []
        return [f"model.{name}" for name in self.model.state_dict() if "lora_" not in name]


def check_trainer(trainer: Trainer) -> None:
    """Refuse the Trainer settings that this module can't honour."""
    if trainer.precision not in DTYPES:
        raise ConfigError(
            f"trainer.precision must be {' or '.join(DTYPES)}, not {trainer.precision}"
        )
    if not isinstance(trainer.strategy, SingleDeviceStrategy | DDP):
        raise ConfigError(
            "trainer.strategy must be DDP or DeepSpeed from envhub.lightning_modules, not "
            f"{type(trainer.strategy).__name__}"
        )
    if isinstance(trainer.val_check_interval, int):
        check_count("trainer.val_check_interval", trainer.val_check_interval)
    if trainer.gradient_clip_val:
        raise ConfigError("trainer.gradient_clip_val has no effect here: set model.max_grad_norm")
    if trainer.accumulate_grad_batches != 1:
        raise ConfigError(
            "trainer.accumulate_grad_batches has no effect here: raise data.groups, or for SFT "
            "and DPO data.batch_size"
        )
