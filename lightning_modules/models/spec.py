"""Which models a run has, and which of their weights it trains."""

import hashlib
from dataclasses import asdict, dataclass
from typing import Any

import torch
from transformers import PreTrainedConfig, PreTrainedModel

from envhub.errors import ConfigError
from envhub.integrations.ranks import Ranks
from envhub.integrations.transformers import LoRA, Policy, RandomModel
from envhub.lightning_modules.algorithms.critic import Critic
from envhub.lightning_modules.algorithms.kl import KL
from envhub.lightning_modules.algorithms.teacher import Teacher
from envhub.lightning_modules.models.layers import checkpoint_layers, freeze, freeze_vision
from envhub.lightning_modules.models.model_set import ModelSet
from envhub.validation import PositiveInt, check


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """The settings of a run's models, checked before any loads. `RLModule` describes them."""

    policy: str | RandomModel
    critic: Critic | None
    kl: KL | None
    lora: LoRA | None
    freeze_embeddings: bool
    freeze_layers: float
    freeze_vision: bool
    images: dict[str, Any] | None
    gradient_checkpointing: bool
    pack_tokens: int
    teacher: Teacher | None = None

    def __post_init__(self) -> None:
        check("pack_tokens", self.pack_tokens, PositiveInt)
        if not 0 <= self.freeze_layers < 1:
            share = f"{self.freeze_layers:g}"
            raise ConfigError(f"freeze_layers is a share, from 0 to below 1, not {share}")
        self.check_inputs(without="teacher")  # which only training needs

    def check_inputs(self, without: str | None = None) -> None:
        """Refuse a name or a folder that can't be a model."""
        for key, name in self.inputs.items():
            if key != without and (problem := Policy.why_not_a_model(name)):
                raise ConfigError(f"model.{key}: {problem}")

    @property
    def inputs(self) -> dict[str, str]:
        """The names or folders of the models that are loaded, by config key."""
        others = {
            "estimator.critic.model": self.critic and self.critic.model,
            "kl.reference": self.kl and self.kl.reference,
            "teacher": self.teacher and self.teacher.local_model,
        }
        names = {"policy": self.policy} | {k: v for k, v in others.items() if v != "policy"}
        return {key: name for key, name in names.items() if isinstance(name, str)}

    def configs(self) -> dict[str, PreTrainedConfig]:
        """The configs of the models that differ from each other, by config key."""
        loaded = {key: Policy.load_config(name) for key, name in self.inputs.items()}
        if isinstance(self.policy, RandomModel):
            return {"policy": self.policy.config()} | loaded
        return loaded

    def build(
        self, seed: int, ranks: Ranks, dtype: torch.dtype, *, weights: bool = True
    ) -> tuple[ModelSet, dict[str, Any]]:
        """The models, and their structure: what a checkpoint must agree on, by config key.

        Only the first rank needs `weights`. Without them, loaded models are on the meta device.
        """
        if isinstance(self.policy, RandomModel):
            policy = self.policy.build(seed)
        else:
            policy = Policy.load(self.policy, dtype, self.images, weights=weights)
        policy.ranks = ranks
        if policy.roles and not self.lora:
            roles = list(policy.roles)
            raise ConfigError(f"{self.policy} has adapters: set model.lora.roles to {roles}")
        starts_as_base = self.lora is not None and not policy.roles
        models = ModelSet(
            policy, self.pack_tokens, self.critic, self.kl, starts_as_base, self.teacher
        )
        structure = self._structure(models, seed)  # before adapters add weights
        if self.lora:
            torch.manual_seed(seed)
            policy.add_adapters(self.lora)
        if models.teacher and (roles := [*models.teacher.roles]) and {*roles} != {*policy.roles}:
            raise ConfigError(f"the teacher has adapters: set model.lora.roles to {roles}")
        self._prepare(policy.model, has_vision=bool(policy.vision))
        if models.critic and models.critic.body is not None:
            self._prepare(models.critic.body, has_vision=bool(policy.vision))
        if not any(weight.requires_grad for weight in policy.model.parameters()):
            raise ConfigError(
                "freeze_embeddings and freeze_layers leave none of lora.modules to train"
            )
        return models, structure

    def _structure(self, models: ModelSet, seed: int) -> dict[str, Any]:
        def identity(model: PreTrainedModel) -> str:
            return models.policy.ranks.first(lambda: _identity(model))

        structure: dict[str, Any]
        if isinstance(self.policy, RandomModel):
            structure = {"model.policy": asdict(self.policy), "seed_everything": seed}
        else:
            structure = {"model.policy": identity(models.policy.model)}
        if models.policy.vision:
            structure |= {"model.freeze_vision": self.freeze_vision, "model.images": self.images}
        critic = (self.critic.model or "a value head") if self.critic else None
        if models.critic and models.critic.body is not None and critic != "policy":
            critic = identity(models.critic.body)
        structure["model.estimator.critic.model"] = critic
        for key, frozen in (("kl.reference", models.reference), ("teacher", models.teacher)):
            if frozen and (name := self.inputs.get(key)):
                structure[f"the content of model.{key} {name}"] = identity(frozen.model)
        return structure | {"model.lora": asdict(self.lora) if self.lora else None}

    def _prepare(self, model: PreTrainedModel, has_vision: bool) -> None:
        model.eval()  # with dropout, it would differ from the policy that sampled
        freeze(model, self.freeze_embeddings, self.freeze_layers)
        if has_vision and self.freeze_vision:
            freeze_vision(model)
        if self.gradient_checkpointing:
            checkpoint_layers(model)


def _identity(model: PreTrainedModel) -> str:
    """A digest of the start of each weight. A name won't do: a folder may move, or get new weights.

    The weights are rounded to bfloat16, in which DeepSpeed loads them.
    """
    starts = (w.detach().flatten()[:1024].bfloat16().float() for w in model.parameters())
    digest = hashlib.sha256()
    for sample in sorted(start.cpu().numpy().tobytes() for start in starts):
        digest.update(sample)
    return f"another model ({digest.hexdigest()[:12]})"
