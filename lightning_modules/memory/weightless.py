"""A run's models without their weights: built on the meta device, from `config.json` alone."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
import transformers
from transformers import PreTrainedConfig, PreTrainedModel

from envhub.errors import ModelError, describe
from envhub.integrations.transformers import RandomModel
from envhub.integrations.transformers.forward.attention import enable_tree_attention
from envhub.integrations.transformers.forward.layers import decoder_layers
from envhub.integrations.transformers.inputs.vision import MODEL_TYPES
from envhub.integrations.transformers.model import roles
from envhub.lightning_modules.models.layers import freeze, freeze_vision
from envhub.lightning_modules.models.spec import ModelSpec

Role = Literal["policy", "critic", "reference", "teacher"]
FROZEN: frozenset[Role] = frozenset({"reference", "teacher"})


class Weight(NamedTuple):
    """One of the models' tensors.

    Attributes:
        size: How many numbers it has.
        depths: The share of the layers that come before each place where it is used.
    """

    role: Role
    name: str
    size: int
    is_trained: bool
    is_in_layer: bool
    depths: tuple[Fraction, ...]

    @property
    def is_adapter(self) -> bool:
        return "lora_" in self.name


@dataclass(frozen=True)
class WeightlessModels:
    """The policy, and any critic, reference or teacher that has a body of its own."""

    models: dict[Role, PreTrainedModel]
    weights: list[Weight]

    @property
    def policy(self) -> PreTrainedModel:
        return self.models["policy"]


def build_models(spec: ModelSpec, dtype: torch.dtype) -> WeightlessModels:
    """The models that `spec.build` would give, with the same weights frozen."""
    configs = spec.configs()
    models: dict[Role, PreTrainedModel] = {"policy": _on_meta_device(configs["policy"], dtype)}
    if spec.lora:
        with torch.device("meta"):
            spec.lora.attach(models["policy"])
    _freeze(models["policy"], spec)

    def other(key: str) -> PreTrainedModel:
        return _on_meta_device(configs.get(key, configs["policy"]), dtype)

    if spec.critic and spec.critic.model:
        critic = models["critic"] = other("estimator.critic.model")
        _freeze(critic, spec)
        if not has_tied_head(critic):
            critic.get_output_embeddings().requires_grad_(False)
    if spec.kl and (spec.kl.reference or not spec.lora or _has_adapters(spec.policy)):
        models["reference"] = other("kl.reference").requires_grad_(False)
    if spec.teacher and spec.teacher.local_model:
        models["teacher"] = other("teacher").requires_grad_(False)
    weights = [weight for role, model in models.items() for weight in _weights_of(role, model)]
    return WeightlessModels(models, weights)


def has_tied_head(model: PreTrainedModel) -> bool:
    return model.get_output_embeddings().weight is model.get_input_embeddings().weight


def takes_images(model: PreTrainedModel) -> bool:
    return model.config.model_type in MODEL_TYPES


def narrowed(model: PreTrainedModel, spec: ModelSpec, role: Role, parts: int) -> PreTrainedModel:
    """The model with one of `parts` equal parts of each layer's heads and inner width."""
    config = copy.deepcopy(model.config)
    text: Any = config.get_text_config()
    text.head_dim = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
    for name in ("num_attention_heads", "num_key_value_heads", "intermediate_size"):
        setattr(text, name, max(getattr(text, name) // parts, 1))
    part = _on_meta_device(config, model.dtype)
    if spec.lora and role == "policy":
        with torch.device("meta"):
            spec.lora.attach(part)
    _freeze(part, spec)
    return part


def _on_meta_device(config: PreTrainedConfig, dtype: torch.dtype) -> PreTrainedModel:
    auto: Any = transformers.AutoModelForCausalLM
    if config.model_type in MODEL_TYPES:
        auto = transformers.AutoModelForImageTextToText
    try:
        with torch.device("meta"):
            model: PreTrainedModel = auto.from_config(
                copy.deepcopy(config), dtype=dtype, trust_remote_code=False
            )
    except Exception as error:
        cause = describe(error)[:200]
        raise ModelError(f"can't build the model {config.name_or_path}: {cause}") from error
    enable_tree_attention(model)
    model.eval()
    return model


def _freeze(model: PreTrainedModel, spec: ModelSpec) -> None:
    freeze(model, spec.freeze_embeddings, spec.freeze_layers)
    if spec.freeze_vision and takes_images(model):
        freeze_vision(model)


def _has_adapters(source: str | RandomModel) -> bool:
    return isinstance(source, str) and roles.are_saved(Path(source).expanduser() / roles.FOLDER)


def _weights_of(role: Role, model: PreTrainedModel) -> Iterator[Weight]:
    layers = decoder_layers(model)
    last = Fraction(len(layers) - 1, len(layers))
    depths = {w: (Fraction(n, len(layers)),) for n, m in enumerate(layers) for w in m.parameters()}
    embedding = model.get_input_embeddings().weight
    for name, weight in model.named_parameters():
        places: tuple[Fraction, ...] = depths.get(weight, (last,))
        if weight is embedding:
            places = (Fraction(0), last) if has_tied_head(model) else (Fraction(0),)
        yield Weight(role, name, weight.numel(), weight.requires_grad, weight in depths, places)


def only_trained(weights: Iterable[Weight]) -> list[Weight]:
    return [weight for weight in weights if weight.is_trained]


def total_size(weights: Iterable[Weight]) -> int:
    return sum(weight.size for weight in weights)


def largest_size(weights: Iterable[Weight]) -> int:
    return max((weight.size for weight in weights), default=0)
