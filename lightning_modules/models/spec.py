"""Which models a run has, and which of their weights it trains."""

import hashlib
from dataclasses import asdict, dataclass
from typing import Any

import torch
from transformers import PreTrainedModel

from envhub.errors import ConfigError, check_count
from envhub.integrations.ranks import Ranks
from envhub.integrations.transformers import LoRA, Policy, RandomModel
from envhub.lightning_modules.algorithms.kl import KL
from envhub.lightning_modules.models.critic import Critic
from envhub.lightning_modules.models.layers import checkpoint_layers, freeze, freeze_vision
from envhub.lightning_modules.models.model_set import ModelSet


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """`RLModule` describes the settings. They are checked before any model loads."""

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

    def __post_init__(self) -> None:
        check_count("pack_tokens", self.pack_tokens)
        if not 0 <= self.freeze_layers < 1:
            share = f"{self.freeze_layers:g}"
            raise ConfigError(f"freeze_layers is a share, from 0 to below 1, not {share}")
        for key, name in self.inputs.items():
            if problem := Policy.why_not_a_model(name):
                raise ConfigError(f"model.{key}: {problem}")

    @property
    def inputs(self) -> dict[str, str]:
        """The names or folders of the models that are loaded, by config key."""
        names = {
            "policy": self.policy,
            "estimator.critic.model": self.critic and self.critic.model,
            "kl.reference": self.kl and self.kl.reference,
        }
        return {k: v for k, v in names.items() if isinstance(v, str) and (v != "policy" or k == v)}

    def build(self, seed: int, ranks: Ranks, dtype: torch.dtype) -> tuple[ModelSet, dict[str, Any]]:
        """The networks, and by config key, all that a checkpoint of them must agree on."""
        structure: dict[str, Any] = {}
        if isinstance(self.policy, RandomModel):
            policy = self.policy.build(seed)
            structure |= {"model.policy": asdict(self.policy), "seed_everything": seed}
        else:
            policy = Policy.load(self.policy, dtype, self.images)
            structure["model.policy"] = _identity(policy.model)
        if policy.vision:
            structure |= {"model.freeze_vision": self.freeze_vision, "model.images": self.images}
        policy.ranks = ranks
        if policy.roles and not self.lora:
            raise ConfigError(
                f"{self.policy} has adapters: set model.lora.roles to {[*policy.roles]}"
            )
        starts_as_base = self.lora is not None and not policy.roles
        networks = ModelSet(policy, self.pack_tokens, self.critic, self.kl, starts_as_base)
        body = networks.critic.body if networks.critic else None
        critic = self.critic and (self.critic.model or "a value head")
        structure["model.estimator.critic.model"] = (
            _identity(body) if body is not None and critic != "policy" else critic
        )
        if (name := self.inputs.get("kl.reference")) and networks.reference:
            structure[f"the content of model.kl.reference {name}"] = _identity(
                networks.reference.model
            )
        structure["model.lora"] = self.lora and asdict(self.lora)
        if self.lora:
            torch.manual_seed(seed)
            policy.add_adapters(self.lora)
        for model in (policy.model,) if body is None else (policy.model, body):
            model.eval()  # dropout would part it from the policy that sampled
            freeze(model, self.freeze_embeddings, self.freeze_layers)
            if policy.vision and self.freeze_vision:
                freeze_vision(model)
            if self.gradient_checkpointing:
                checkpoint_layers(model)
        if not any(weight.requires_grad for weight in policy.model.parameters()):
            raise ConfigError(
                "freeze_embeddings and freeze_layers leave none of lora.modules to train"
            )
        return networks, structure


def _identity(model: PreTrainedModel) -> str:
    """From the start of each weight, and not from a name: a folder may move, or get new weights.

    They are rounded to bfloat16, in which DeepSpeed loads them.
    """
    starts = (w.detach().flatten()[:1024].bfloat16().float() for w in model.parameters())
    digest = hashlib.sha256()
    for sample in sorted(start.numpy().tobytes() for start in starts):
        digest.update(sample)
    return f"another model ({digest.hexdigest()[:12]})"
