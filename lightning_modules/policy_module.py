"""The Lightning module that RL, SFT and DPO build on: models, steps and checkpoints."""

import math
import os
import random
from abc import ABC, abstractmethod
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.optim import Optimizer

from envhub.agents.prompting.play_settings import PlaySettings
from envhub.agents.sampling.seeds import derive_seed
from envhub.errors import ConfigError, ModelError
from envhub.integrations.ranks import Ranks
from envhub.integrations.saved_settings import Following
from envhub.lightning_modules.checkpointing.interrupts import Interrupts
from envhub.lightning_modules.checkpointing.resume import check_structure, settle_progress
from envhub.lightning_modules.init_args import KeepsInitArgs
from envhub.lightning_modules.models.inherited import inherited_from
from envhub.lightning_modules.models.spec import ModelSpec
from envhub.lightning_modules.strategies.ddp import DDP, ranks_of
from envhub.lightning_modules.strategies.deepspeed import DeepSpeed
from envhub.lightning_modules.strategies.fsdp.strategy import FSDP
from envhub.lightning_modules.strategies.limits import DTYPES, check_optimizer, check_precision
from envhub.lightning_modules.strategies.sharded import ShardedStrategy
from envhub.lightning_modules.update.diagnostics import SkippedSteps, ValidationResult
from envhub.lightning_modules.update.learner import Learner
from envhub.lightning_modules.update.loss_scale import LossScale
from envhub.lightning_modules.update.optimizers import MakeOptimizer, OptimizerSpec
from envhub.lightning_modules.update.schedule import Schedule
from envhub.validation import PositiveFloat, PositiveInt, check


class PolicyModule(KeepsInitArgs, LightningModule, ABC):
    """The base of the RL, SFT and DPO modules: models, optimizer, seed and checkpoints.

    An iteration is `_begin_iteration`, any number of `_step`s, and `_end_iteration`.

    A run has one seed: the first rank's, and on a resume the checkpoint's, unless the user names
    one. Each rank works out alone which tokens are whose, so ranks with different seeds would
    train on some tokens twice and on others never.
    """

    data_kind: ClassVar[type[LightningDataModule]]
    headline: ClassVar[tuple[str, ...]]
    """The metrics that the progress bar shows."""

    following: Following = "all"
    """Which of the settings saved with the policy or the dataset serve as defaults."""

    configured: PlaySettings | None = None
    """The play settings in the run's config. It can describe parts that their objects can't."""

    def __init__(
        self,
        spec: ModelSpec,
        optimizer: MakeOptimizer,
        schedule: Schedule,
        max_grad_norm: float | None,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        check("max_grad_norm", max_grad_norm, PositiveFloat | None)
        self._spec = spec
        self.optimizer_spec = OptimizerSpec(optimizer, spec.critic)
        self._optimizer_structure = {
            "model.optimizer": self.optimizer_spec.name,
            "model.freeze_embeddings": spec.freeze_embeddings,
            "model.freeze_layers": spec.freeze_layers,
        }
        self._schedule = schedule
        self.max_grad_norm = max_grad_norm
        self._seed = torch.initial_seed()
        self._seed_is_named = os.environ.get("PL_GLOBAL_SEED") == str(self._seed)
        self.policy_name = spec.inputs.get("policy", "a random model")
        self.inputs = spec.inputs
        self._built: ModelSpec | None = None
        # `setup` sets these six. An export loads a checkpoint without it, and without a Trainer.
        self.ranks = Ranks()
        self._is_fitting = False
        self._needed = spec
        self._weights_dtype = torch.float32
        self._fsdp: FSDP | None = None
        self.loss_scale: LossScale | None = None
        self.interrupts = Interrupts()
        self._skipped = SkippedSteps()

    def use_seed(self, seed: int) -> None:
        """Run with this seed, even on a resume from a checkpoint that has another."""
        self._seed = seed
        self._seed_is_named = True

    def check_inputs(self) -> None:
        """Refuse a model that training needs and can't find. An evaluation needs no teacher."""
        self._spec.check_inputs()

    def on_fit_start(self) -> None:
        if len(set(self.ranks.each(lambda: bool(self.trainer.ckpt_path)))) > 1:
            raise ConfigError(
                "only some ranks see the last checkpoint: copy it to every machine, or put "
                "trainer.default_root_dir on a file system that they share"
            )
        if served := self.models.served_teacher:
            self.ranks.first(lambda: served.connect(self.policy))
        settings = self._play_settings()
        start = inherited_from(self._spec.policy)
        trained_on = {*settings.trained_on, *(start.settings.trained_on if start else ())}
        self.policy.play_settings = replace(settings, trained_on=sorted(trained_on))

    @abstractmethod
    def _play_settings(self) -> PlaySettings:
        """How the model that this run makes is to be played."""

    @abstractmethod
    def evaluate(self, held_out: Any) -> ValidationResult:
        """Score what the data module holds out. Every call has the same seeds."""

    def validation_step(self, held_out: Any, batch_idx: int) -> dict[str, Any]:
        result = self.evaluate(held_out)
        self._record(result.metrics("test" if self.trainer.testing else "val"))
        return result._asdict()

    def test_step(self, held_out: Any, batch_idx: int) -> dict[str, Any]:
        return self.validation_step(held_out, batch_idx)

    def _step(self, loss: float) -> dict[str, float]:
        """Apply the gradient of `loss`, unless either is not finite."""
        norm = self.learner.step(math.isfinite(loss))
        finite = math.isfinite(loss + norm)
        self._skipped.note(finite, self.global_step + 1)
        return {"grad_norm": norm, "skipped_steps": not finite}

    def _begin_iteration(self) -> int:
        """Set the learning rate, and return the iteration's seed.

        The global generators, which users' code may draw from, get that seed too. So they have no
        state to restore, and nothing between iterations can disturb them.
        """
        seed = derive_seed(self._seed, self.global_step)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.manual_seed(seed % 2**63)
        factor = self._schedule(self.global_step, self.trainer.max_steps)
        self.optimizer_spec.set_learning_rates(self._optimizer, factor)
        return seed

    @cached_property
    def learner(self) -> Learner:
        strategy = self.trainer.strategy
        if isinstance(strategy, ShardedStrategy) and strategy.learner:
            return strategy.learner
        return Learner(
            self._optimizer, self.max_grad_norm, self.ranks, self.manual_backward, self.loss_scale
        )

    def _end_iteration(self) -> float:
        """Advance `global_step`, and return the learning rate that the policy had.

        Lightning counts the steps through its optimizer wrapper. This step has no gradients, so it
        changes no weight, and makes `global_step` count iterations.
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

    @property
    def _data(self) -> Any:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    @property
    def _compute_dtype(self) -> torch.dtype:
        return DTYPES[self.trainer.precision]

    def setup(self, stage: str) -> None:
        check_trainer(self.trainer)
        strategy = self.trainer.strategy
        self.ranks = ranks_of(self.trainer)
        self._is_fitting = stage == "fit"
        self._needed = self._spec if self._is_fitting else replace(self._spec, teacher=None)
        self._needed.check_inputs()
        if isinstance(strategy, DeepSpeed):
            self._weights_dtype = strategy.weights_dtype
        if isinstance(strategy, FSDP):
            self._fsdp = strategy
            self.ranks.each(lambda: strategy.check_models(self._needed))
        self.loss_scale = LossScale() if self._compute_dtype == torch.float16 else None
        if isinstance(self.trainer.precision_plugin, MixedPrecision):
            self.trainer.precision_plugin.scaler = None  # the learner scales the loss
        if self._is_fitting:
            vars(self).pop("learner", None)  # each fit has a new optimizer
            self._check_fit()
        self._seed = self.ranks.first(lambda: self._seed)
        self._seed_is_named = self.ranks.first(lambda: self._seed_is_named)

    def _check_fit(self) -> None:
        """Refuse settings that can't work together in training."""
        trainer = self.trainer
        check_optimizer(self.optimizer_spec, type(trainer.strategy))
        interval = trainer.val_check_interval or 0
        if trainer.check_val_every_n_epoch and interval > self._epoch_length():
            raise ConfigError(
                "trainer.check_val_every_n_epoch needs trainer.val_check_interval: 1.0"
            )
        has_end = self._schedule.iterations or trainer.max_steps >= 0
        if self._schedule.decay != "constant" and not has_end:
            raise ConfigError("schedule.decay needs trainer.max_steps or schedule.iterations")

    def configure_model(self) -> None:
        if not hasattr(self, "model"):
            self._build_models()
        elif self._built and self._needed.teacher and not self._built.teacher:
            self._add_teacher()

    def _add_teacher(self) -> None:
        """Build the models again for a fit, after an evaluation that left the teacher out."""
        if isinstance(self.trainer.strategy, ShardedStrategy):
            raise ConfigError("this module was sharded without its teacher: fit a new module")
        weights = self.state_dict()
        self._build_models()
        self.load_state_dict(weights)

    def _build_models(self) -> None:
        self._built = self._needed
        self.models, self._structure = self._needed.build(
            self._seed,
            self.ranks,
            self._weights_dtype,
            weights=self.ranks.is_first or not self._fsdp,
        )
        if self._fsdp:
            self.sharded = self._fsdp.shard(self.models, self._compute_dtype)
        self.policy = self.models.policy
        self.model = self.policy.model
        self.critic = self.models.critic

    def configure_optimizers(self) -> Optimizer:
        return self.optimizer_spec.build(*self.models.trained_weights())

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        for name in self.unsaved_weights:
            checkpoint["state_dict"].pop(name, None)
        weights = checkpoint["state_dict"].values()
        if not all(self.ranks.each(lambda: all(weight.isfinite().all() for weight in weights))):
            raise ModelError("the weights are no longer finite, so the last checkpoint stays")
        checkpoint["structure"] = self._structure | self._optimizer_structure
        checkpoint["seed"] = self._seed
        if self.loss_scale:
            checkpoint["loss_scale"] = asdict(self.loss_scale)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "structure" not in checkpoint:
            raise ConfigError("the checkpoint is not from an EnvHub run")
        self._adopt_seed(checkpoint.get("seed", self._seed))
        check_structure(checkpoint["structure"], self._structure)
        weights = self.state_dict()
        checkpoint["state_dict"] |= {name: weights[name] for name in self.unsaved_weights}
        if not self._is_fitting:
            return
        check_structure(checkpoint["structure"], self._optimizer_structure)
        if "optimizer_states" not in checkpoint:
            raise ConfigError("the checkpoint has only weights, so training can't go on from it")
        self.optimizer_spec.adapt(checkpoint["optimizer_states"][0])
        if self.loss_scale and "loss_scale" in checkpoint:
            self.loss_scale = LossScale(**checkpoint["loss_scale"])
        settle_progress(
            checkpoint["loops"]["fit_loop"], checkpoint["global_step"], self._epoch_length()
        )

    def _adopt_seed(self, seed: int) -> None:
        if seed == self._seed or self._seed_is_named:
            return
        self._seed = seed
        if "seed_everything" in self._structure:  # a random model, which its reference copies
            del self.model
            self.configure_model()

    def _epoch_length(self) -> int:
        length = len(self._data.train_dataloader())
        limit = self.trainer.limit_train_batches
        return max(min(length, limit) if isinstance(limit, int) else int(length * limit), 1)

    @property
    def unsaved_weights(self) -> list[str]:
        """The weights that checkpoints leave out: under LoRA, those that `policy` loads again."""
        if not self._spec.lora or not isinstance(self._spec.policy, str):
            return []
        return [f"model.{name}" for name in self.model.state_dict() if "lora_" not in name]


def check_trainer(trainer: Trainer) -> None:
    """Refuse the Trainer settings that this module can't honor."""
    check_precision(trainer.precision, type(trainer.strategy))
    if isinstance(trainer.strategy, FSDP):
        trainer.strategy.degrees.check_ranks(trainer.num_devices * trainer.num_nodes)
    if not isinstance(trainer.strategy, SingleDeviceStrategy | DDP):
        raise ConfigError(
            "trainer.strategy must be DDP, FSDP or DeepSpeed from envhub.lightning_modules, not "
            f"{type(trainer.strategy).__name__}"
        )
    if isinstance(trainer.val_check_interval, int):
        check("trainer.val_check_interval", trainer.val_check_interval, PositiveInt)
    if trainer.gradient_clip_val:
        raise ConfigError("trainer.gradient_clip_val has no effect here: set model.max_grad_norm")
    if trainer.accumulate_grad_batches != 1:
        raise ConfigError(
            "trainer.accumulate_grad_batches has no effect here: raise data.groups, or for SFT "
            "and DPO data.batch_size"
        )
